// Workers, each with a tally of its own, take chunks of segments in turn. Where the visits come
// from walks, a worker holds those of one chunk at a time.
#include <stdatomic.h>

#include "kernels/runtime/cpu.h"
#include "kernels/walk/picks.h"
#include "kernels/walk/tally.h"
#include "kernels/walk/walk_cpu.h"

enum { CHUNK_VISITS = 1 << 12, PAD_GRAIN = 1 << 15, CHUNKS_PER_WRITE = 16 };

typedef struct select_state {
  const hk_faults *faults;
  hk_pinsage_job job;
  int64_t chunk_segments, num_chunks;
  hk_picks picks;  // with an offset for each chunk, and the total after them
  char *workspaces;
  int64_t num_workers, workspace_bytes, visits_offset;
  _Atomic int64_t *next_chunk;
} select_state;

static select_state make_state(hk_context *context, const hk_pinsage_job *job) {
  select_state state = {&context->faults, *job, hk_ceil_div(CHUNK_VISITS, job->segment_length)};
  state.num_chunks = hk_ceil_div(job->num_segments, state.chunk_segments);
  state.picks = hk_find_picks(job, state.num_chunks + 1);
  return state;
}

static hk_range segments_of(const select_state *state, hk_range chunks) {
  return (hk_range){chunks.begin * state->chunk_segments,
                    hk_min(chunks.end * state->chunk_segments, state->job.num_segments)};
}

// Returns the number of picks.
static int64_t select_segments(const select_state *state, const hk_tally *tally, char *room,
                               hk_range segments) {
  const hk_pinsage_job *job = &state->job;
  const int64_t length = job->segment_length;
  hk_ids visits = job->src;
  int64_t first = segments.begin * length;
  if (job->walking) {
    const int64_t each = job->walks.walks_per_start;
    const hk_traces traces = hk_visit_traces(&job->walks, room, job->size.count.wide);
    hk_take_walks(state->faults, &job->walks,
                  (hk_range){segments.begin * each, segments.end * each}, &traces);
    visits = traces.ids;
    first = 0;
  }
  // In a loop of their own, the owners' cache misses overlap.
  for (int64_t segment = segments.begin; segment < segments.end; segment++) {
    state->picks.owners[segment] = hk_segment_owner(state->faults, job, segment);
  }
  int64_t total = 0;
  for (int64_t segment = segments.begin; segment < segments.end; segment++, first += length) {
    const int64_t num_ids =
        hk_count_ids(state->faults, tally, &visits, (hk_range){first, first + length});
    const int64_t num_picks =
        hk_close_segment(job, &state->picks, segment, state->picks.owners[segment], num_ids);
    hk_rank_ids(tally, num_ids, num_picks);
    for (int64_t rank = 0; rank < num_picks; rank++) {
      const hk_tallied pick = tally->entries[rank];
      hk_set_pick(job, &state->picks, segment, rank, pick.id, pick.count);
    }
    total += num_picks;
  }
  return total;
}

static void work(void *data, int64_t worker) {
  const select_state state = *(const select_state *)data;
  char *workspace = state.workspaces + worker * state.workspace_bytes;
  hk_tally tally = {NULL};
  // Claims shrink as the work runs out. Long ones keep a worker on pages that no other touches.
  for (int64_t chunk = *state.next_chunk; chunk < state.num_chunks;) {
    const int64_t end = chunk + hk_ceil_div(state.num_chunks - chunk, 2 * state.num_workers);
    if (!atomic_compare_exchange_strong(state.next_chunk, &chunk, end)) continue;
    if (!tally.table) tally = hk_start_tally(workspace, state.job.segment_length);
    for (; chunk < end; chunk++) {
      const hk_range segments = segments_of(&state, (hk_range){chunk, chunk + 1});
      state.picks.offsets[chunk + 1] =
          select_segments(&state, &tally, workspace + state.visits_offset, segments);
    }
  }
}

hk_status hk_pinsage_count_cpu(hk_context *context, const void *data) {
  const hk_pinsage_job *job = data;
  HK_TRY(hk_scratch(context, make_state(context, job).picks.bytes, job->notes));
  select_state state = make_state(context, job);
  if (job->walking) HK_TRY(hk_prepare_walks_cpu(context, &state.job.walks));

  const int64_t held_visits = job->walking ? state.chunk_segments * job->segment_length : 0;
  hk_reserve(&state.workspace_bytes, hk_tally_bytes(job->segment_length));
  state.visits_offset =
      hk_reserve(&state.workspace_bytes, held_visits * hk_id_bytes(job->size.count.wide));
  state.num_workers = hk_min(hk_num_threads(context), state.num_chunks);
  HK_TRY(hk_scratch(context, state.num_workers * state.workspace_bytes, &state.workspaces));
  _Atomic int64_t next_chunk = 0;
  state.next_chunk = &next_chunk;
  hk_parallel_for(context, state.num_workers, work, &state);

  const int64_t num_picks = hk_accumulate(state.picks.offsets, state.num_chunks, 0);
  hk_set_count(&context->faults, &job->size, num_picks);
  return HK_OK;
}

static void write_chunks(void *data, hk_range chunks) {
  const select_state state = *(const select_state *)data;
  const hk_range segments = segments_of(&state, chunks);
  int64_t at = state.picks.offsets[chunks.begin];
  for (int64_t segment = segments.begin; segment < segments.end; segment++) {
    const int64_t num_picks = state.picks.lengths[segment];
    for (int64_t rank = 0; rank < num_picks; rank++) {
      hk_emit_pick(&state.job, &state.picks, segment, rank, at++);
    }
  }
}

// Counts from the end of the results.
static void pad(void *data, hk_range range) {
  const hk_pinsage_job job = ((const select_state *)data)->job;
  for (int64_t at = job.size.length - range.end; at < job.size.length - range.begin; at++) {
    hk_set_result(&job, at, -1, -1, 0);
  }
}

hk_status hk_pinsage_write_cpu(hk_context *context, const void *data) {
  const hk_pinsage_job *job = data;
  if (!*job->notes) HK_TRY(hk_pinsage_count_cpu(context, job));
  select_state state = make_state(context, job);
  hk_parallel_ranges(context, state.num_chunks, CHUNKS_PER_WRITE, write_chunks, &state);
  const int64_t padding = job->size.length - state.picks.offsets[state.num_chunks];
  hk_parallel_ranges(context, hk_max(padding, 0), PAD_GRAIN, pad, &state);
  return HK_OK;
}

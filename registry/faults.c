// Gives kernels a word in which to report bad data, and turns a report into a message that quotes
// the offending value.
#include "kernels/common/reals.h"
#include "registry/frame.h"

#define RULE_TEXT(name, status, subject, text) text,

const char *hk_describe_rule(uint32_t rule) {
  static const char *const texts[] = {HK_RULES(RULE_TEXT)};
  return rule < HK_NUM_RULES ? texts[rule] : "an unknown rule is broken";
}

hk_status hk_prepare_faults(hk_frame *frame) {
  hk_context *context = &frame->context;
  if (context->faults.word) return HK_OK;
  if (!hk_on_cuda(frame)) {
    frame->cpu_fault = HK_NO_FAULT;
    context->faults.word = &frame->cpu_fault;
    return HK_OK;
  }
  if (frame->call.fault && (frame->op->flags & HK_OP_CAPTURABLE)) {
    // A bad pointer would lie low until the first bad id, and then kill the host's context.
    const bool aligned = (uintptr_t)frame->call.fault % sizeof(uint64_t) == 0;
    uint64_t *word = aligned ? hk_cuda_device_address(frame->call.fault) : NULL;
    context->faults = (hk_faults){word, frame->call.tag, true};
    if (word) return HK_OK;
    return hk_fail(frame, HK_ERR_ARGUMENT,
                   "hk_call.fault is not a word that the device can write; see runtime.fault_word");
  }
  char *word = NULL;
  HK_TRY(hk_scratch(context, sizeof(uint64_t), &word));
  context->faults.word = (uint64_t *)word;
  return hk_cuda_fill(context, word, 0xff, sizeof(uint64_t));
}

static hk_status read_entry(hk_frame *frame, const hk_view *view, int64_t position, int64_t *id) {
  return hk_read_id(frame, &(hk_ids){.data = view->data, .wide = view->type.bits == 64}, position,
                    id);
}

static hk_status find_row(hk_frame *frame, const hk_view *indptr, int64_t slot, int64_t *row) {
  hk_range rows = {0, indptr->num_rows - 1};
  if (rows.end == 0) return HK_OK;
  while (rows.end - rows.begin > 1) {
    const int64_t middle = rows.begin + (rows.end - rows.begin) / 2;
    int64_t offset = 0;
    HK_TRY(read_entry(frame, indptr, middle, &offset));
    *(offset <= slot ? &rows.begin : &rows.end) = middle;
  }
  *row = rows.begin;
  return HK_OK;
}

// "arg[17, 2] is 99", for ids with several axes. The position counts entries, and those of a row
// are numbered as one axis.
static hk_status describe_element(hk_frame *frame, const hk_view *view, int64_t position,
                                  hk_text *text) {
  const int64_t row = position / view->width;
  const int64_t column = position % view->width;
  int64_t id = 0;
  HK_TRY(read_entry(frame, view, row * (view->row_bytes / hk_element_bytes(view)) + column, &id));
  hk_append(text, "[%" PRId64 ", %" PRId64 "] is %" PRId64, row, column, id);
  return HK_OK;
}

// "indices[17] is 99 (row 3)", with as much of that as applies.
static hk_status describe_entry(hk_frame *frame, hk_rule rule, uint32_t parameter, int64_t position,
                                hk_text *text) {
  const hk_slot *slot = &frame->slots[parameter];
  if (slot->view.shape.num_axes > 0) hk_append(text, "[%" PRId64 "]", position);
  if (slot->view.type.code == kDLInt) {
    int64_t id = 0;
    HK_TRY(read_entry(frame, &slot->view, position, &id));
    hk_append(text, " is %" PRId64, id);
  } else if (slot->view.width == 1) {
    union {
      double f64;
      float f32;
      uint16_t half;
    } copy = {0};
    const hk_matrix reals = hk_matrix_of(&slot->view);
    HK_TRY(hk_read_back(frame, &copy, hk_row(&reals, position), hk_real_bytes(reals.type)));
    hk_append(text, " is %g", hk_load_real(reals.type, (const char *)&copy, 0));
  }
  if (rule == HK_RULE_RANGES_START || rule == HK_RULE_RANGES_RISE) return HK_OK;
  int64_t row = hk_rule_subject(rule) == HK_ABOUT_OFFSET ? hk_max(position - 1, 0) : -1;
  if (slot->indptr) HK_TRY(find_row(frame, &slot->indptr->view, position, &row));
  if (row >= 0) hk_append(text, " (row %" PRId64 ")", row);
  return HK_OK;
}

static hk_status explain(hk_frame *frame, hk_rule rule, uint32_t parameter, int64_t position) {
  const hk_slot *slot = &frame->slots[parameter];
  const hk_subject subject = hk_rule_subject(rule);
  hk_text text = {""};
  if (subject == HK_ABOUT_SIZE) {
    hk_append(&text, " is %" PRId64 ", and %" PRId64 " are needed", slot->value.as.i, position);
  } else if (subject == HK_ABOUT_ROW) {
    hk_append(&text, " breaks a rule at row %" PRId64, position);
  } else if (rule == HK_RULE_COUNT_WIDTH) {
    hk_append(&text, " is int32");
  } else if (rule == HK_RULE_ID_RANGE && slot->view.shape.num_axes > 1) {
    HK_TRY(describe_element(frame, &slot->view, position, &text));
  } else if (subject == HK_ABOUT_ARGUMENT || position >= slot->view.num_rows) {
    hk_append(&text, " does not fit the graph");
  } else {
    HK_TRY(describe_entry(frame, rule, parameter, position, &text));
  }
  if (rule == HK_RULE_ID_RANGE) {
    hk_append(&text, "; ids must be in [0, ");
    if (slot->bound_meaning) {
      hk_append(&text, "%" PRId64 "), for %s", slot->bound, slot->bound_meaning);
    } else {
      hk_append(&text, "2^63 - 1)");
    }
  } else if (rule == HK_RULE_IN_RANGES) {
    const hk_view *ranges = &slot->ranges->view;
    int64_t bound = 0;
    HK_TRY(read_entry(frame, ranges, ranges->num_rows - 1, &bound));
    hk_append(&text, "; ids must be in [0, %" PRId64 "), for ranges", bound);
  } else {
    hk_append(&text, "; %s", hk_describe_rule(rule));
  }
  if (rule == HK_RULE_OFFSETS_END) hk_append(&text, " (%" PRId64 ")", slot->num_slots);
  return hk_fail(frame, hk_rule_status(rule), "%s%s", hk_param_name(frame, (int)parameter),
                 text.chars);
}

hk_status hk_collect_faults(hk_frame *frame) {
  const hk_faults *faults = &frame->context.faults;
  if (!faults->word || faults->is_hosts) return HK_OK;
  uint64_t key = HK_NO_FAULT;
  HK_TRY(hk_read_back(frame, &key, faults->word, sizeof key));
  if (key == HK_NO_FAULT) return HK_OK;
  return explain(frame, hk_key_rule(key), hk_key_parameter(key), hk_key_position(key));
}

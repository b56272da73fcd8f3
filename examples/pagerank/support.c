#include "examples/pagerank/support.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void report(const char *path, int64_t line, const char *format, ...) {
  (void)fflush(stdout);  // keeps the order when both streams go to one pipe
  (void)fputs("pagerank: ", stderr);
  if (path) (void)fprintf(stderr, "%s: ", path);
  if (line) (void)fprintf(stderr, "line %" PRId64 ": ", line);
  va_list values;
  va_start(values, format);
  (void)vfprintf(stderr, format, values);
  va_end(values);
  (void)fputc('\n', stderr);
}

static void *or_exit(void *memory) {
  if (memory) return memory;
  report(NULL, 0, "out of memory");
  _Exit(EXIT_FAILURE);
}

void *allocate(size_t count, size_t item_bytes) {
  return or_exit(calloc(count ? count : 1, item_bytes));
}

void *reallocate(void *array, size_t count, size_t item_bytes) {
  const bool fits = count <= SIZE_MAX / item_bytes;
  return or_exit(fits ? realloc(array, (count ? count : 1) * item_bytes) : NULL);
}

double percent(int64_t part, int64_t whole) {
  return whole ? 100 * (double)part / (double)whole : 0;
}

double now(void) {
  struct timespec time;
  (void)clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// Messages and memory for the whole program.
#ifndef PAGERANK_SUPPORT_H
#define PAGERANK_SUPPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

// Prints "pagerank: PATH: line N: MESSAGE" to stderr, without the path if it is NULL and without
// the line if it is 0.
__attribute__((format(printf, 3, 4))) void report(const char *path, int64_t line,
                                                  const char *format, ...);

// Report, and evaluate to false for the caller to return.
#define FAIL_AT(path, line, ...) (report(path, line, __VA_ARGS__), false)
#define FAIL(...) FAIL_AT(NULL, 0, __VA_ARGS__)

// calloc and realloc for arrays. They end the program when memory runs out.
void *allocate(size_t count, size_t item_bytes);
void *reallocate(void *array, size_t count, size_t item_bytes);

// 0 if the whole is.
double percent(int64_t part, int64_t whole);

// Seconds on a monotonic clock.
double now(void);

#endif  // PAGERANK_SUPPORT_H

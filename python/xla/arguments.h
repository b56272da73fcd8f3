/* Reads an op's name and arguments out of one of XLA's call frames.
 *
 * The attribute `hopkit_op` names the op, and `hopkit_tensors` lists, with spaces between them, a
 * name for each operand and then each result. Every other attribute is an argument of that name. */
#ifndef HOPKIT_PYTHON_XLA_ARGUMENTS_H
#define HOPKIT_PYTHON_XLA_ARGUMENTS_H

#include "hopkit/hopkit.h"
#include "python/xla/ffi.h"

enum { HK_XLA_MAX_ARGS = 40, HK_XLA_TEXT_BYTES = 2048 };

typedef struct hk_xla_arguments {
  const char *op_name;
  uint32_t count;
  hk_arg args[HK_XLA_MAX_ARGS];
  /* What the above point to. */
  DLTensor tensors[HK_XLA_MAX_ARGS];
  char text[HK_XLA_TEXT_BYTES];
  size_t text_bytes;
} hk_xla_arguments;

/* Returns NULL, or what is wrong with the frame. The plugin judges the arguments themselves. */
const char *hk_xla_read(const ffi_frame *frame, DLDevice device, hk_xla_arguments *arguments);

#endif /* HOPKIT_PYTHON_XLA_ARGUMENTS_H */

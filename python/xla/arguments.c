#include "python/xla/arguments.h"

#include <stdbool.h>

#include "hopkit/host.h"

static const DLDataType dtypes[] = {
    [FFI_PRED] = {kDLBool, 8, 1},    [FFI_S8] = {kDLInt, 8, 1},     [FFI_S16] = {kDLInt, 16, 1},
    [FFI_S32] = {kDLInt, 32, 1},     [FFI_S64] = {kDLInt, 64, 1},   [FFI_U8] = {kDLUInt, 8, 1},
    [FFI_U16] = {kDLUInt, 16, 1},    [FFI_U32] = {kDLUInt, 32, 1},  [FFI_U64] = {kDLUInt, 64, 1},
    [FFI_F16] = {kDLFloat, 16, 1},   [FFI_F32] = {kDLFloat, 32, 1}, [FFI_F64] = {kDLFloat, 64, 1},
    [FFI_BF16] = {kDLBfloat, 16, 1},
};

static const char too_long[] = "the attributes' names and strings are too long";

/* A copy that ends in a NUL, or NULL if there is no room. */
static char *keep(hk_xla_arguments *arguments, const ffi_string *string) {
  if (string->length >= HK_XLA_TEXT_BYTES - arguments->text_bytes) return NULL;
  char *copy = arguments->text + arguments->text_bytes;
  if (string->length > 0) memcpy(copy, string->chars, string->length);
  copy[string->length] = '\0';
  arguments->text_bytes += string->length + 1;
  return copy;
}

static const char *read_scalar(const char *name, const ffi_scalar *scalar, hk_arg *arg) {
  switch (scalar->type) {
    case FFI_PRED: *arg = hk_bool(name, *(const bool *)scalar->value); return NULL;
    case FFI_S64: *arg = hk_int(name, *(const int64_t *)scalar->value); return NULL;
    case FFI_F64: *arg = hk_float(name, *(const double *)scalar->value); return NULL;
    default: return "a number must be a bool, an int64 or a float64";
  }
}

static const char *read_attributes(const ffi_attributes *attributes, hk_xla_arguments *arguments,
                                   char **tensor_names) {
  for (int64_t i = 0; i < attributes->count; i++) {
    const char *name = keep(arguments, attributes->names[i]);
    if (!name) return too_long;
    if (attributes->kinds[i] == FFI_ATTRIBUTE_SCALAR) {
      hk_arg *arg = &arguments->args[arguments->count++];
      const char *problem = read_scalar(name, attributes->values[i], arg);
      if (problem) return problem;
      continue;
    }
    if (attributes->kinds[i] != FFI_ATTRIBUTE_STRING) {
      return "an attribute must be a number or a string";
    }
    char *string = keep(arguments, attributes->values[i]);
    if (!string) return too_long;
    if (strcmp(name, "hopkit_op") == 0) {
      arguments->op_name = string;
    } else if (strcmp(name, "hopkit_tensors") == 0) {
      *tensor_names = string;
    } else {
      arguments->args[arguments->count++] = hk_string(name, string);
    }
  }
  return arguments->op_name && *tensor_names ? NULL : "hopkit_op or hopkit_tensors is missing";
}

/* Cuts the first word off `*words`. */
static const char *take_word(char **words) {
  char *word = *words;
  *words += strcspn(word, " ");
  if (**words) *(*words)++ = '\0';
  return word;
}

static const char *read_tensors(const ffi_buffers *list, DLDevice device, char **names,
                                hk_xla_arguments *arguments) {
  for (int64_t i = 0; i < list->count; i++) {
    const ffi_buffer *buffer = list->buffers[i];
    const size_t type = (size_t)buffer->type;
    if (type >= sizeof dtypes / sizeof *dtypes || !dtypes[type].bits) {
      return "a tensor has a dtype that is not supported";
    }
    if (!**names) return "hopkit_tensors has too few names";
    DLTensor *tensor = &arguments->tensors[arguments->count];
    *tensor = (DLTensor){.data = buffer->data,
                         .device = device,
                         .ndim = (int32_t)buffer->num_axes,
                         .dtype = dtypes[type],
                         .shape = buffer->extents};
    arguments->args[arguments->count++] = hk_tensor(take_word(names), tensor);
  }
  return NULL;
}

const char *hk_xla_read(const ffi_frame *frame, DLDevice device, hk_xla_arguments *arguments) {
  arguments->op_name = NULL;
  arguments->count = 0;
  arguments->text_bytes = 0;
  if (frame->attributes.count + frame->operands.count + frame->results.count > HK_XLA_MAX_ARGS) {
    return "there are too many arguments";
  }
  char *names = NULL;
  const char *problem = read_attributes(&frame->attributes, arguments, &names);
  if (!problem) problem = read_tensors(&frame->operands, device, &names, arguments);
  return problem ? problem : read_tensors(&frame->results, device, &names, arguments);
}

/* As much of the binary interface of XLA's FFI as the handler uses, so that building needs no
 * jaxlib. tests/python/test_jax_handler.py checks every offset and constant against XLA's header.
 *
 * XLA's structs grow only at their ends. Those that it fills may therefore stop early here. */
#ifndef HOPKIT_PYTHON_XLA_FFI_H
#define HOPKIT_PYTHON_XLA_FFI_H

#include <stddef.h>
#include <stdint.h>

/* The oldest version with all that is below. XLA refuses a handler that is newer than itself. */
enum { FFI_MAJOR_VERSION = 0, FFI_MINOR_VERSION = 1 };

enum { FFI_EXTENSION_METADATA = 1 };
enum { FFI_STAGE_EXECUTE = 3 };
enum { FFI_ATTRIBUTE_SCALAR = 3, FFI_ATTRIBUTE_STRING = 4 };
enum {
  FFI_INVALID_ARGUMENT = 3,
  FFI_RESOURCE_EXHAUSTED = 8,
  FFI_OUT_OF_RANGE = 11,
  FFI_INTERNAL = 13
};
enum {
  FFI_PRED = 1,
  FFI_S8 = 2,
  FFI_S16 = 3,
  FFI_S32 = 4,
  FFI_S64 = 5,
  FFI_U8 = 6,
  FFI_U16 = 7,
  FFI_U32 = 8,
  FFI_U64 = 9,
  FFI_F16 = 10,
  FFI_F32 = 11,
  FFI_F64 = 12,
  FFI_BF16 = 16
};

typedef struct ffi_context ffi_context;
/* NULL is success. Whoever receives one owns it. */
typedef struct ffi_error ffi_error;

typedef struct ffi_extension {
  size_t size;
  int32_t kind;
  struct ffi_extension *next;
} ffi_extension;

/* The start of most structs. */
typedef struct ffi_head {
  size_t size;
  ffi_extension *extensions;
} ffi_head;

typedef struct ffi_version {
  ffi_head head;
  int32_t major, minor;
} ffi_version;

typedef struct ffi_metadata {
  size_t size;
  ffi_version version;
  uint32_t traits;
} ffi_metadata;

/* A frame that carries this asks the handler to describe itself, and not to run. */
typedef struct ffi_metadata_query {
  ffi_extension extension;
  ffi_metadata *metadata;
} ffi_metadata_query;

typedef struct ffi_buffer {
  ffi_head head;
  int32_t type;
  void *data;
  int64_t num_axes;
  int64_t *extents;
} ffi_buffer;

typedef struct ffi_buffers {
  ffi_head head;
  int64_t count;
  const int32_t *kinds;
  const ffi_buffer *const *buffers;
} ffi_buffers;

/* It need not end in a NUL. */
typedef struct ffi_string {
  const char *chars;
  size_t length;
} ffi_string;

typedef struct ffi_scalar {
  int32_t type;
  const void *value;
} ffi_scalar;

typedef struct ffi_attributes {
  ffi_head head;
  int64_t count;
  const int32_t *kinds;
  const ffi_string *const *names;
  const void *const *values; /* an ffi_scalar or an ffi_string, by its kind */
} ffi_attributes;

/* The arguments of XLA's functions. */

typedef struct ffi_new_error {
  ffi_head head;
  const char *message;
  int32_t code;
} ffi_new_error;

typedef struct ffi_delete_error {
  ffi_head head;
  ffi_error *error;
} ffi_delete_error;

typedef struct ffi_get_stream {
  ffi_head head;
  ffi_context *context;
  void *stream;
} ffi_get_stream;

typedef struct ffi_get_device {
  ffi_head head;
  ffi_context *context;
  int32_t device_id;
} ffi_get_device;

typedef struct ffi_allocate {
  ffi_head head;
  ffi_context *context;
  size_t bytes, alignment;
  void *data;
} ffi_allocate;

typedef struct ffi_release {
  ffi_head head;
  ffi_context *context;
  size_t bytes;
  void *data;
} ffi_release;

typedef struct ffi_api {
  ffi_head head;
  ffi_version version;
  const void *internal;
  ffi_error *(*new_error)(ffi_new_error *args);
  const void *unused_1;
  void (*delete_error)(ffi_delete_error *args);
  const void *unused_2;
  ffi_error *(*get_stream)(ffi_get_stream *args);
  const void *unused_3[4];
  ffi_error *(*allocate)(ffi_allocate *args);
  ffi_error *(*release)(ffi_release *args);
  const void *unused_4[6];
  ffi_error *(*get_device)(ffi_get_device *args);
} ffi_api;

typedef struct ffi_frame {
  ffi_head head;
  const ffi_api *api;
  ffi_context *context;
  int32_t stage;
  ffi_buffers operands, results;
  ffi_attributes attributes;
} ffi_frame;

#endif /* HOPKIT_PYTHON_XLA_FFI_H */

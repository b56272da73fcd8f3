// How the two operands of a message combine.
#ifndef HOPKIT_KERNELS_MESSAGE_BINARY_H
#define HOPKIT_KERNELS_MESSAGE_BINARY_H

#include "kernels/common/base.h"

// In the order of HK_BINARY_CHOICES.
typedef enum hk_binary { HK_ADD, HK_SUB, HK_MUL, HK_DIV, HK_COPY_LHS, HK_COPY_RHS } hk_binary;
#define HK_BINARY_CHOICES "add|sub|mul|div|copy_lhs|copy_rhs"

HK_SHARED bool hk_reads_lhs(hk_binary op) { return op != HK_COPY_RHS; }
HK_SHARED bool hk_reads_rhs(hk_binary op) { return op != HK_COPY_LHS; }

#endif

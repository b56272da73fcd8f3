// Binds a call's arguments to an op's schema, as Python would, and checks each on its own.
#include <string.h>

#include "registry/frame.h"

// The position of `word` in a list like "sum|max", or -1.
static int position_in(const char *list, const char *word) {
  for (int position = 0;; position++) {
    const char *letter = word;
    while (*letter && *letter != '|' && *letter == *list) letter++, list++;
    if (!*letter && (!*list || *list == '|')) return position;
    while (*list && *list != '|') list++;
    if (!*list++) return -1;
  }
}

static int slot_named(const hk_op *op, const char *name) {
  for (int slot = 0; slot < hk_num_slots(op); slot++) {
    const char *candidate = hk_slot_schema(op, slot)->name;
    if (candidate[0] == name[0] && strcmp(candidate, name) == 0) return slot;
  }
  return -1;
}

static hk_status assign_slots(hk_frame *frame) {
  const hk_op *op = frame->op;
  bool seen[HK_MAX_PARAMS + HK_MAX_RESULTS] = {false};
  bool after_named = false;
  for (uint32_t i = 0; i < frame->call.num_args; i++) {
    const hk_arg *arg = &frame->call.args[i];
    if (!arg->name && after_named) {
      return hk_fail(frame, HK_ERR_ARGUMENT,
                     "argument %" PRIu32 " is positional; must come before the named ones", i);
    }
    if (!arg->name && i >= op->num_params) {
      return hk_fail(frame, HK_ERR_ARGUMENT, "too many positional arguments; takes %" PRIu32,
                     op->num_params);
    }
    after_named = arg->name != NULL;
    const int slot = arg->name ? slot_named(op, arg->name) : (int)i;
    if (slot < 0) return hk_fail(frame, HK_ERR_ARGUMENT, "unknown argument %s", arg->name);
    if (seen[slot]) return hk_fail(frame, HK_ERR_ARGUMENT, "%s is given twice", arg->name);
    seen[slot] = true;
    frame->slots[slot].value = arg->value;
  }
  return HK_OK;
}

// Lets an integer stand for a float or a bool, and refuses any other kind than the schema admits.
static hk_status check_kind(hk_frame *frame, const hk_param *param, hk_value *value) {
  if (value->zero != 0) {
    return hk_fail(frame, HK_ERR_UNSUPPORTED, "%s has a non-zero reserved field", param->name);
  }
  if (value->kind == HK_INT && !(param->kinds & HK_INT)) {
    if (param->kinds & HK_FLOAT) {
      *value = (hk_value){HK_FLOAT, 0, {.f = (double)value->as.i}};
    } else if ((param->kinds & HK_BOOL) && hk_in_range(value->as.i, 2)) {
      value->kind = HK_BOOL;
    }
  }
  const bool known = value->kind <= HK_VERSIONED && (value->kind & (value->kind - 1)) == 0;
  const uint32_t kind = !known ? HK_NONE : hk_holds_tensor(value) ? HK_TENSOR : value->kind;
  if (kind & param->kinds) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %s; must be %s", param->name,
                 hk_kinds_text(kind).chars, hk_kinds_text(param->kinds).chars);
}

static hk_status check_string(hk_frame *frame, const hk_param *param, hk_slot *slot) {
  const char *text = slot->value.as.s;
  if (!text) return hk_fail(frame, HK_ERR_ARGUMENT, "%s is a NULL string", param->name);
  slot->choice = param->allowed ? position_in(param->allowed, text) : 0;
  if (slot->choice >= 0) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is \"%.40s\"; must be %s", param->name, text,
                 hk_choices_text(param->allowed).chars);
}

static hk_status check_tensor(hk_frame *frame, const hk_param *param, bool written, hk_slot *slot) {
  HK_TRY(hk_import(frame, param->name, &slot->value, written, &slot->view));
  const char *type = hk_type_name(slot->view.type);
  if (!param->allowed || (type && position_in(param->allowed, type) >= 0)) return HK_OK;
  return hk_fail(frame, HK_ERR_ARGUMENT, "%s is %s; must be %s", param->name,
                 hk_type_text(slot->view.type).chars, hk_choices_text(param->allowed).chars);
}

static hk_status check_slot(hk_frame *frame, int index) {
  const hk_param *param = hk_slot_schema(frame->op, index);
  const bool is_destination = index >= (int)frame->op->num_params;
  hk_slot *slot = &frame->slots[index];
  if (slot->value.kind == HK_NONE) slot->value = param->fallback;
  if (slot->value.kind == HK_NONE) {
    if (is_destination || (param->flags & HK_PARAM_OPTIONAL)) return HK_OK;
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s is missing; it is required", param->name);
  }
  if (is_destination && !(param->kinds & HK_TENSOR)) {
    return hk_fail(frame, HK_ERR_ARGUMENT, "%s is not a tensor; takes no destination", param->name);
  }
  HK_TRY(check_kind(frame, param, &slot->value));
  if (slot->value.kind == HK_STRING) return check_string(frame, param, slot);
  if (!hk_holds_tensor(&slot->value)) return HK_OK;
  return check_tensor(frame, param, is_destination || (param->flags & HK_PARAM_MUTATED), slot);
}

hk_status hk_bind(hk_frame *frame) {
  const int num_slots = hk_num_slots(frame->op);
  for (int i = 0; i < num_slots; i++) {
    frame->slots[i].value = (hk_value){HK_NONE};
    frame->slots[i].bound_meaning = NULL;
    frame->slots[i].indptr = NULL;
  }
  HK_TRY(assign_slots(frame));
  for (int i = 0; i < num_slots; i++) HK_TRY(check_slot(frame, i));
  return HK_OK;
}

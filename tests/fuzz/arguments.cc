#include "tests/fuzz/arguments.h"

#include <algorithm>
#include <cstring>
#include <sstream>

#include "tests/fuzz/contents.h"
#include "tests/support/plans.h"

namespace hktest {
namespace {

constexpr DLDataType kAllTypes[] = {kInt32,   kInt64, kFloat16, kBfloat16, kFloat32,
                                    kFloat64, kUint8, kInt16,   kUint32,   kUint64};

// Floats and ids keep their values; anything else keeps what it can of its bytes.
Array Converted(const Array &array, DLDataType dtype) {
  Array converted(dtype, array.shape);
  if (array.holds_ids() && converted.holds_ids()) return IdsIn(array.shape, array.ids(), dtype);
  if (array.holds_floats() && converted.holds_floats() && !array.shape.empty()) {
    return Floats(array.floats(), dtype, array.shape);
  }
  std::copy_n(array.bytes.begin(), std::min(array.bytes.size(), converted.bytes.size()),
              converted.bytes.begin());
  return converted;
}

// Null if there is none.
const Arg *AnyTensor(const Args &args, Choices &choose) {
  std::vector<const Arg *> tensors;
  for (const Arg &arg : args) {
    if (arg.value.kind == HK_TENSOR) tensors.push_back(&arg);
  }
  return tensors.empty() ? nullptr : choose.Among(tensors);
}

std::string AnyWord(const hk_param &param, Choices &choose) {
  std::vector<std::string> words;
  std::istringstream allowed(param.allowed ? param.allowed : "float32");
  for (std::string word; std::getline(allowed, word, '|');) words.push_back(word);
  return choose.Among(words);
}

DLDataType AnyType(const hk_param &param, Choices &choose) {
  const std::string name = AnyWord(param, choose);
  const auto is_named = [&](DLDataType dtype) { return Name(dtype) == name; };
  const DLDataType *found = std::find_if(std::begin(kAllTypes), std::end(kAllTypes), is_named);
  return found == std::end(kAllTypes) ? kUint8 : *found;
}

// One element, or as many rows as another argument has.
Array NewTensor(const hk_param &param, const Args &args, Choices &choose) {
  const Arg *model = param.kinds == HK_TENSOR ? AnyTensor(args, choose) : nullptr;
  Shape shape = model && !model->value.array.shape.empty() ? model->value.array.shape : Shape{1};
  if (choose.OneIn(2)) shape.resize(1);
  const Array array(AnyType(param, choose), shape);
  if (array.holds_floats()) return Floats(NewFloats(array.size(), choose), array.dtype, shape);
  return Converted(IdsIn(shape, Random(1).Permutation(array.size()), kInt64), array.dtype);
}

// Integers are small, since several may multiply into the work that a call is asked to do.
Value NewValue(const hk_param &param, const Args &args, Choices &choose) {
  const bool is_tensor = param.kinds & HK_TENSOR && (param.kinds == HK_TENSOR || choose.OneIn(2));
  if (is_tensor) return NewTensor(param, args, choose);
  if (param.kinds & HK_STRING) return AnyWord(param, choose);
  if (param.kinds & HK_BOOL) return !choose.OneIn(2);
  if (param.kinds & HK_FLOAT) return choose.Below(256) / 256.0;
  if (param.flags & HK_PARAM_BITS) return static_cast<int64_t>(choose.Bytes(8));
  return choose.Below(choose.Among({6, 6, 40})) - choose.OneIn(8);
}

Array Redrawn(const Array &array, Choices &choose) {
  if (array.size() == 0 || array.shape.empty()) return array;
  if (array.holds_floats()) {
    return Floats(NewFloats(array.size(), choose), array.dtype, array.shape);
  }
  if (!array.holds_ids()) return array;
  IdList ids = array.ids();
  if (IsPermutation(ids)) {
    ids = Random(choose.Bytes(1)).Permutation(array.size());
  } else if (AreOffsets(ids) && ids.back() < INT16_MAX) {
    ids = NewOffsets(array.size() - 1, ids.back(), choose);
  } else {
    ids = NewIds(array.size(), Bound(ids), choose);
  }
  return IdsIn(array.shape, ids, array.dtype);
}

Layout NewLayout(const Array &array, Choices &choose) {
  Layout layout;
  layout.misalignment = choose.Below(9);
  layout.offset = choose.Below(4);
  layout.kind = choose.Among({HK_TENSOR, HK_MANAGED, HK_VERSIONED});
  if (array.shape.size() > 1) layout.row_stride = Product(array.features()) + choose.Below(9);
  return layout;
}

Shape MisshapenFrom(Shape shape, Choices &choose) {
  const size_t axis = choose.Below(shape.size());
  switch (shape.empty() ? 0 : choose.Below(4)) {
    case 0:
      shape.insert(shape.begin() + choose.Below(shape.size() + 1), choose.Below(10), 1);
      break;
    case 1: shape.erase(shape.begin() + axis); break;
    case 2: shape[axis] = choose.Below(3); break;
    default: shape[axis] = std::max<int64_t>(shape[axis] + choose.Among({-1, 1}), 0);
  }
  return shape;
}

// One element changed; in a plan, one byte or one of its words.
Array Damaged(Array array, Choices &choose) {
  if (array.size() == 0) return array;
  const int64_t at = choose.Below(array.size()), other = choose.Below(array.size());
  if (array.holds_floats()) return array.WithFloat(at, ExtremeFloat(choose));
  if (array.holds_ids()) {
    const IdList ids = array.ids();
    const int64_t extreme = ExtremeInteger(choose);
    return array.WithId(at, choose.Among<int64_t>({ids[other], Bound(ids), -1, extreme}));
  }
  constexpr int64_t kWordBytes = sizeof(int64_t);
  const auto word_at = [&](int64_t byte) { return &array.bytes[byte / kWordBytes * kWordBytes]; };
  if (std::max(at, other) + kWordBytes > array.size() || choose.OneIn(3)) {
    array.bytes[at] ^= 1 << choose.Below(8);
  } else if (choose.OneIn(2)) {
    std::memmove(word_at(at), word_at(other), kWordBytes);
  } else {
    const int64_t extreme = ExtremeInteger(choose);
    std::memcpy(word_at(at), &extreme, kWordBytes);
  }
  return array;
}

}  // namespace

int64_t ExtremeInteger(Choices &choose) {
  const uint64_t power = uint64_t{1} << choose.Among({31, 32, 63, 62, 61, 60, 48, 40, 30});
  return static_cast<int64_t>((choose.OneIn(4) ? -power : power) + choose.Below(3) - 1);
}

void Vary(const hk_op &op, Args &args, Choices &choose) {
  enum { kContents, kOption, kOtherOption, kLayout, kTypeOfAll, kNumKinds };
  const int kind = choose.Below(kNumKinds);
  const Arg *tensor = AnyTensor(args, choose);
  if (!tensor) return;
  const auto [name, value] = *tensor;
  if (kind == kContents) return args.Set(name, {Redrawn(value.array, choose), value.layout});
  if (kind == kLayout) return args.Set(name, {value.array, NewLayout(value.array, choose)});
  if (kind == kTypeOfAll) {
    const DLDataType dtype = AnyType(*FindParam(op, name), choose);
    for (const auto &[other, was] : args.Tensors()) {
      if (was.array.dtype == value.array.dtype && IsAllowed(*FindParam(op, other), Name(dtype))) {
        args.Set(other, {Converted(was.array, dtype), was.layout});
      }
    }
    return;
  }
  std::vector<hk_param> options = Params(op);
  const auto is_needed = [](const hk_param &param) {
    return param.kinds == HK_TENSOR && !(param.flags & HK_PARAM_OPTIONAL);
  };
  options.erase(std::remove_if(options.begin(), options.end(), is_needed), options.end());
  if (options.empty()) return;
  const hk_param &option = choose.Among(options);
  if (option.flags & HK_PARAM_OPTIONAL && args.Has(option.name) && choose.OneIn(2)) {
    args = args.Without(option.name);
  } else if (option.kinds != HK_TENSOR || !args.Has(option.name)) {
    args.Set(option.name, NewValue(option, args, choose));
  }
}

void Replan(const hk_op &op, Args &args, Choices &choose) {
  for (const hk_param &param : Params(op)) {
    const std::string name = param.name, prefix = name.substr(0, name.rfind("plan"));
    if (prefix + "plan" != name || !(args.Has(name) || choose.OneIn(2))) continue;
    const Array &indices = args[prefix + "indices"];
    const Args csr = {{"indptr", args[prefix + "indptr"]},
                      {"indices", indices},
                      {"num_cols", Bound(indices.ids())},
                      {"effort", choose.Among({"thorough", "thorough", "quick"})}};
    const Outcome made = RunOn(kDLCPU, "spmm.plan", csr);
    if (made.status != HK_OK) continue;
    Array plan = choose.OneIn(8) ? made["plan"] : WithVastGain(made["plan"], csr);
    if (choose.OneIn(4)) plan = CutShort(plan, plan.bytes.back());
    args.Set(name, {plan, NewLayout(plan, choose)});
  }
}

void Spoil(const hk_op &op, Args &args, Choices &choose) {
  if (op.num_params == 0) return args.Set("colour", 1);
  const hk_param &param = op.params[choose.Below(op.num_params)];
  if (choose.OneIn(16)) {
    args = args.Without(param.name);
  } else if (choose.OneIn(16)) {
    args.Set(param.name, NewValue(op.params[choose.Below(op.num_params)], args, choose));
  } else if (param.kinds & HK_INT) {
    args.Set(param.name, ExtremeInteger(choose));
  } else if (param.kinds & HK_FLOAT) {
    args.Set(param.name, ExtremeFloat(choose));
  } else if (const Arg *tensor = AnyTensor(args, choose)) {
    Array array = tensor->value.array;
    switch (choose.Below(8)) {
      case 0: array = Tiled(array, MisshapenFrom(array.shape, choose)); break;
      case 1: array = Converted(array, choose.Among(kAllTypes)); break;
      case 2: array = Random(choose.Bytes(1)).Garbage(array.dtype, array.shape); break;
      case 3: array = Redrawn(Damaged(array, choose), choose); break;
      default: array = Damaged(array, choose);
    }
    args.Set(std::string(tensor->name), array);
  }
}

}  // namespace hktest

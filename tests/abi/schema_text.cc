#include "tests/abi/schema_text.h"

#include <sstream>
#include <vector>

namespace hktest {
namespace {

// `names` are those of bits 0, 1, ...; a bit with no name appears as its number.
std::string BitNames(uint32_t bits, const std::vector<std::string> &names, const char *separator) {
  std::string text;
  for (size_t bit = 0; bit < 32; bit++) {
    if (!(bits >> bit & 1)) continue;
    text += text.empty() ? "" : separator;
    text += bit < names.size() ? names[bit] : "bit" + std::to_string(bit);
  }
  return text;
}

void WriteParam(std::ostream &out, const char *role, const hk_param &param) {
  out << "  " << role << " " << param.name << ": "
      << BitNames(param.kinds, {"bool", "int", "float", "string", "tensor"}, "|");
  if (param.allowed) out << "(" << param.allowed << ")";
  const hk_value &fallback = param.fallback;
  if (fallback.kind == HK_BOOL) out << " = " << (fallback.as.i ? "true" : "false");
  if (fallback.kind == HK_INT) out << " = " << fallback.as.i;
  if (fallback.kind == HK_FLOAT) out << " = " << fallback.as.f;
  if (fallback.kind == HK_STRING) out << " = " << fallback.as.s;
  const std::string flags = BitNames(
      param.flags, {"optional", "on_host", "mutated", "data_sized", "any_device", "bits"}, ", ");
  out << (flags.empty() ? "" : " [" + flags + "]") << "\n";
}

}  // namespace

std::string SchemaText(const hk_plugin &plugin) {
  std::ostringstream out;
  out << "# Hosts depend on these. Parameters may only be appended, as optional ones, and a new\n"
         "# result may appear only when an argument asks for it. To regenerate this file:\n"
         "#   ./dev bazel run //tests:dump_schemas >tests/abi/schemas.txt\n";
  for (uint32_t i = 0; i < plugin.num_ops; i++) {
    const hk_op &op = *plugin.ops[i];
    out << "\n"
        << op.name << " [" << BitNames(op.flags & ~HK_OP_CUDA, {"cpu", "", "capturable"}, ", ")
        << "]\n";
    for (uint32_t j = 0; j < op.num_params; j++) WriteParam(out, "param", op.params[j]);
    for (uint32_t j = 0; j < op.num_results; j++) WriteParam(out, "result", op.results[j]);
  }
  return out.str();
}

}  // namespace hktest

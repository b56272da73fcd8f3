// The registry and its schemas.
#include <dlfcn.h>

#include <cstring>
#include <set>

#include "tests/abi/samples.h"
#include "tests/abi/schema_text.h"

namespace hktest {
namespace {

constexpr char kCheckedInSchemas[] =
#include "tests/abi/schemas.inc"
    ;

bool IsIdentifier(const std::string &text) {
  return !text.empty() && text[0] >= 'a' &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

bool IsWritten(const char *text) { return text && *text; }

void CheckParam(const hk_param &param) {
  SCOPED_TRACE(param.name);
  EXPECT_TRUE(IsIdentifier(param.name));
  EXPECT_TRUE(IsWritten(param.doc));
  EXPECT_NE(param.kinds, 0u);
  EXPECT_EQ(param.kinds & ~(HK_BOOL | HK_INT | HK_FLOAT | HK_STRING | HK_TENSOR), 0u);
  EXPECT_TRUE(!param.allowed || param.kinds & (HK_STRING | HK_TENSOR));
  EXPECT_EQ(param.fallback.zero, 0u);
  if (param.fallback.kind == HK_NONE) return;
  EXPECT_TRUE(param.fallback.kind & param.kinds & ~HK_TENSOR);
  EXPECT_TRUE(param.flags & HK_PARAM_OPTIONAL) << "it has a default";
}

TEST(Entry, ServesThisAbiAndNoOther) {
  void *library = dlopen(LibraryPath().c_str(), RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr) << dlerror();
  auto *entry = reinterpret_cast<hk_entry_fn *>(dlsym(library, "hopkit_plugin"));
  ASSERT_NE(entry, nullptr);
  EXPECT_EQ(entry(HK_ABI), &Plugin());
  for (uint32_t abi : {0u, HK_ABI + 1u, UINT32_MAX}) EXPECT_EQ(entry(abi), nullptr) << abi;
  dlclose(library);
}

TEST(Entry, DescribesThePlugin) {
  EXPECT_EQ(Plugin().size, sizeof(hk_plugin));
  EXPECT_STREQ(Plugin().name, "hopkit");
  EXPECT_TRUE(IsWritten(Plugin().version));
  for (uint32_t rule : {0u, 1u, 0xffffu, UINT32_MAX}) {
    EXPECT_TRUE(IsWritten(Plugin().describe_rule(rule))) << rule;
  }
}

TEST(Registry, IsSortedWithNoNameTwice) {
  const std::vector<const hk_op *> ops = AllOps();
  ASSERT_FALSE(ops.empty());
  for (size_t i = 1; i < ops.size(); i++) {
    EXPECT_LT(std::strcmp(ops[i - 1]->name, ops[i]->name), 0) << ops[i]->name;
  }
}

TEST(Registry, FindsEachOpByItsExactName) {
  for (const hk_op *op : AllOps()) {
    const std::string name = op->name;
    EXPECT_EQ(Plugin().find(name.c_str()), op);
    EXPECT_EQ(Plugin().find((name + "_").c_str()), nullptr);
    EXPECT_EQ(Plugin().find(name.substr(0, name.find('.')).c_str()), nullptr);
  }
  for (const char *name : {"", "A", "zzz"}) EXPECT_EQ(Plugin().find(name), nullptr);
}

TEST(Registry, EveryOpHasASampleCall) {
  std::set<std::string> sampled;
  for (const Sample &sample : Samples()) sampled.insert(sample.name);
  for (const hk_op *op : AllOps()) {
    EXPECT_TRUE(sampled.count(op->name)) << "add " << op->name << " to tests/abi/samples.cc";
  }
}

// Otherwise the contract tests would never misalign, corrupt or guard it.
TEST(Registry, EveryTensorAppearsInASampleCall) {
  std::set<std::string> seen;
  for (const Sample &sample : Samples()) {
    for (const Arg &arg : sample.args.With(RunOn(kDLCPU, sample.name, sample.args).results)) {
      seen.insert(sample.name + " " + arg.name);
    }
  }
  for (const hk_op *op : AllOps()) {
    for (const std::vector<hk_param> &list : {Params(*op), Results(*op)}) {
      for (const hk_param &param : list) {
        const std::string key = op->name + (" " + std::string(param.name));
        EXPECT_TRUE(!(param.kinds & HK_TENSOR) || seen.count(key)) << key;
      }
    }
  }
}

TEST(Schemas, AreCompleteAndConsistent) {
  for (const hk_op *op : AllOps()) {
    const std::string name = op->name;
    SCOPED_TRACE(name);
    EXPECT_EQ(op->size, sizeof(hk_op));
    EXPECT_TRUE(op->flags & HK_OP_CPU);
    EXPECT_TRUE(IsIdentifier(name.substr(0, name.find('.'))) && name.find('.') < name.size() - 1);
    EXPECT_TRUE(IsWritten(op->doc));
    EXPECT_LE(op->num_params, 256u) << "a fault word has 8 bits for the parameter";
    std::set<std::string> names;
    for (const std::vector<hk_param> &list : {Params(*op), Results(*op)}) {
      for (const hk_param &param : list) {
        CheckParam(param);
        EXPECT_TRUE(names.insert(param.name).second) << param.name << " is used twice";
      }
    }
  }
}

TEST(Schemas, MatchTheCheckedInDump) {
  EXPECT_EQ(SchemaText(Plugin()), kCheckedInSchemas) << "see the top of tests/abi/schemas.txt";
}

}  // namespace
}  // namespace hktest

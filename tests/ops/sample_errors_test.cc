// What the samplers refuse, in which words, and what they leave unread.
#include <cmath>

#include "tests/ops/sample_fixture.h"

namespace hktest {
namespace {

class SampleErrors : public SampleFixture {
 protected:
  // Row 0 has the slots 0 to 2, row 1 none, row 2 the slots 3 to 602, and row 3 the last two.
  SampleCall In(const Mode &mode, int64_t fanout = 2) const {
    return mode.On(graph_, {2, 0}, fanout);
  }
  SampleCall In(const char *mode) const { return In(FindMode(mode)); }

  static SampleCall WithId(const SampleCall &call, const char *name, int64_t index, int64_t id) {
    return call.With(name, call.args[name].WithId(index, id));
  }

  // By the op and by sample.block, both exact and padded.
  static void ExpectRefused(const SampleCall &call, hk_status status, const std::string &phrase) {
    const Args capacities = {{"node_capacity", 999}, {"edge_capacity", 999}};
    for (const SampleCall &form :
         {call, call.With("capacity", 999), call.AsBlock(), call.AsBlock().With(capacities)}) {
      EXPECT_TRUE(Refused(Run(form), status, phrase)) << Describe(form.args);
    }
  }

  const Graph graph_ = FromDegrees("four rows", {3, 0, 600, 2}, 50);
};

TEST_P(SampleErrors, ATargetOutOfRangeIsNamed) {
  for (const Mode &mode : Modes()) {
    for (int64_t target : {4, -2, INT32_MAX}) {
      const SampleCall call = WithId(In(mode), "targets", 1, target);
      const std::string message = "targets[1] is " + std::to_string(target) +
                                  "; ids must be in [0, 4), for the rows, or be -1";
      ExpectRefused(call, HK_ERR_INDEX, message);
      EXPECT_TRUE(call.independent() || Refused(Run(call.AsCoo()), HK_ERR_INDEX, message));
    }
  }
}

TEST_P(SampleErrors, ASourceOutOfRangeIsNamedWithItsRow) {
  for (const Mode &mode : Modes()) {
    for (int64_t fanout : {2, -1}) {
      if (mode.name == "neighbors" && fanout == 2) continue;  // it reads only what it picks
      for (int64_t source : {50, -1}) {
        ExpectRefused(WithId(In(mode, fanout), "indices", 500, source), HK_ERR_INDEX,
                      "indices[500] is " + std::to_string(source) +
                          " (row 2); ids must be in [0, 50), for num_cols");
      }
    }
  }
}

TEST_P(SampleErrors, NeighborsChecksEachSourceThatItPicks) {
  const SampleCall call = In("neighbors");
  for (int64_t slot : Run(call)["out_edge_ids"].ids()) {
    ExpectRefused(WithId(call, "indices", slot, 50), HK_ERR_INDEX,
                  "indices[" + std::to_string(slot) + "] is 50");
  }
}

TEST_P(SampleErrors, SourcesAreBoundedByTheRowsUnlessNumColsIsGiven) {
  const SampleCall call = FindMode("LABOR-0").On(FromRows({{1, 2}, {}}, 3), {0}, 5);
  ExpectRefused({call.op, call.args.Without("num_cols")}, HK_ERR_INDEX,
                "indices[1] is 2 (row 0); ids must be in [0, 2)");
}

TEST_P(SampleErrors, ABrokenOffsetOfATargetIsNamed) {
  for (const Mode &mode : Modes()) {
    ExpectRefused(WithId(In(mode), "indptr", 0, 1), HK_ERR_INDEX, "offsets must start at 0");
    ExpectRefused(WithId(In(mode), "indptr", 3, 2), HK_ERR_INDEX,
                  "indptr[3] is 2 (row 2); offsets must never fall");
    ExpectRefused(WithId(In(mode), "indptr", 3, 606), HK_ERR_INDEX, "the number of slots (605)");
  }
}

TEST_P(SampleErrors, ABadWeightIsNamedByItsEdgeId) {
  const std::pair<double, const char *> weights[] = {
      {-1, "-1"}, {-0x1p-24, "-5.96046e-08"}, {NAN, "nan"}, {INFINITY, "inf"}, {-INFINITY, "-inf"}};
  for (const Mode &mode : WeightedModes()) {
    int turn = 0;
    for (const auto &[weight, text] : weights) {
      const SampleCall good = In(mode, turn % 2 ? -1 : 2);
      const int64_t edge = good.args["edge_ids"].ids()[turn % 3 ? 400 : 1];
      const Array w = Floats(good.args["w"].floats(), kFloatTypes[turn++ % 4]);
      const SampleCall call = good.With("w", w.WithFloat(edge, weight));
      const std::string message = "w[" + std::to_string(edge) + "] is " + text +
                                  "; weights must be finite and not negative";
      ExpectRefused(call, HK_ERR_ARGUMENT, message);
      EXPECT_TRUE(call.independent() || Refused(Run(call.AsCoo()), HK_ERR_ARGUMENT, message));
    }
  }
}

TEST_P(SampleErrors, NothingButBadWeightsStillEnds) {
  for (const Mode &mode : WeightedModes()) {
    for (double weight : FloatList{-1, NAN, INFINITY}) {
      ExpectRefused(mode.On(graph_, {2, 0}, 2, Floats(FloatList(605, weight))), HK_ERR_ARGUMENT,
                    "w[0] is");
    }
  }
}

TEST_P(SampleErrors, ABadEdgeIdOrNodeIdIsNamed) {
  for (const Mode &mode : Modes()) {
    const SampleCall call = In(mode);
    if (mode.inputs & Mode::kWeights) {
      ExpectRefused(WithId(call, "edge_ids", 9, 605), HK_ERR_INDEX,
                    "edge_ids[9] is 605 (row 2); ids must be in [0, 605)");
    } else {
      ExpectRefused(WithId(In(mode, -1).With("edge_ids", Ids(Iota(605))), "edge_ids", 9, -1),
                    HK_ERR_INDEX, "edge_ids[9] is -1");
    }
    if (!(mode.inputs & Mode::kNodeIds)) continue;
    ExpectRefused(WithId(call, "node_ids", 7, -1), HK_ERR_INDEX, "node_ids[7] is -1");
  }
}

TEST_P(SampleErrors, OnlyTheTargetsRowsAreChecked) {
  for (const Mode &mode : Modes()) {
    SampleCall call = WithId(WithId(In(mode), "indices", 603, -7), "indptr", 4, INT32_MAX);
    if (mode.inputs & Mode::kWeights) {
      call = call.With("w", call.args["w"].WithFloat(call.args["edge_ids"].ids()[603], NAN));
      call = WithId(call, "edge_ids", 604, -7);
    }
    EXPECT_TRUE(SameBits(Run(call), Run(In(mode)))) << mode.name;
  }
}

TEST_P(SampleErrors, NoSlotIsReadAtFanoutZero) {
  for (const Mode &mode : Modes()) {
    const SampleCall call = mode.On(graph_, {2, 0}, 0, Floats(FloatList(605, NAN)));
    EXPECT_EQ(Run(call.With("indices", Ids(IdList(605, -7))))["count"].ids(), IdList{0});
  }
}

TEST_P(SampleErrors, LaborCooChecksTheEntriesOfEveryRow) {
  const SampleCall call = {"sample.labor_coo",
                           {{"rows", Ids({1, -1, 0})},
                            {"cols", Ids({0, 99, 1})},
                            {"num_rows", 2},
                            {"targets", Ids({0})},
                            {"fanout", 1},
                            {"key", 0}}};
  for (const SampleCall &form : {call, call.With("capacity", 1)}) {
    EXPECT_EQ(Run(form)["out_edge_ids"].ids(), IdList{2});
    EXPECT_TRUE(Refused(Run(WithId(form, "rows", 0, 2)), HK_ERR_INDEX, "rows[0] is 2"));
    EXPECT_TRUE(Refused(Run(WithId(form, "cols", 0, 2)), HK_ERR_INDEX, "cols[0] is 2"));
  }
}

TEST_P(SampleErrors, ABlendMustBeAFraction) {
  for (const char *mode : {"blended LABOR-0", "blended LABOR-1", "blended fixed"}) {
    for (double blend : FloatList{1, -0.25, NAN, INFINITY}) {
      ExpectRefused(In(mode).With("blend", blend), HK_ERR_ARGUMENT, "must be in [0, 1)");
      ExpectRefused(In(mode).With("blend", Floats({blend})), HK_ERR_ARGUMENT, "must be in [0, 1)");
    }
  }
  ExpectRefused(In("fixed").With("blend", Floats({1.5})), HK_ERR_ARGUMENT, "blend[0] is 1.5");
}

TEST_P(SampleErrors, BadArgumentsAreRefusedInPlainWords) {
  const std::pair<Args, const char *> cases[] = {
      {{{"fanout", -2}}, "fanout is -2; must not be negative, or be -1 for every edge"},
      {{{"layer", -1}}, "layer is -1"},
      {{{"num_cols", -1}}, "num_cols is -1"},
      {{{"key", Ids({1})}}, "key has 4 bytes; a key has 8"},
      {{{"key2", Ids({1, 2}, kInt64)}}, "key2 has 16 bytes"},
      {{{"blend", Floats({0, 0})}}, "blend has shape [2]; must have one element"},
      {{{"targets", Array(kInt32, {2, 1})}}, "targets has shape [2, 1]; must have one axis"},
      {{{"w", Floats({1})}}, "w has 1 rows; needs one per edge (605)"},
      {{{"w", Array(kFloat32, {605, 2})}}, "must have one value per edge"},
      {{{"edge_ids", Ids({0})}}, "edge_ids has 1 entries"},
      {{{"edge_ids", Ids(Iota(605), kInt64)}}, "edge_ids is int64; must be int32, like indptr"},
      {{{"node_ids", Ids(Iota(49))}}, "node_ids has 49 entries; needs one per column (50)"},
      {{{"fixed_fanout", true}, {"importance_rounds", -1}}, "must be 0 with fixed_fanout"},
  };
  for (const auto &[changes, phrase] : cases) {
    ExpectRefused(In("LABOR-0").With(changes), HK_ERR_ARGUMENT, phrase);
  }
  EXPECT_TRUE(Refused(Run(In("LABOR-0").With("capacity", -1)), HK_ERR_ARGUMENT, "capacity is -1"));
  EXPECT_TRUE(Refused(Run(In("LABOR-0").With("capacity", int64_t{1} << 31)), HK_ERR_ARGUMENT,
                      "indptr is int32"));
}

TEST_P(SampleErrors, ABlockOfNeighborsRefusesLaborsArguments) {
  for (const Arg &arg : Args{{"importance_rounds", 1}, {"node_ids", Ids(Iota(50))}, {"key2", 1}}) {
    EXPECT_TRUE(Refused(Run(In("neighbors").AsBlock().With({arg})), HK_ERR_ARGUMENT,
                        arg.name + " is given"));
  }
}

TEST_P(SampleErrors, OverflowSaysWhatIsNeededAndStaysInBounds) {
  for (const Mode &mode : Modes()) {
    const SampleCall csr = In(mode, 40);
    for (const SampleCall &call : {csr, csr.independent() ? In(mode, 100) : csr.AsCoo()}) {
      const Outcome exact = Run(call);
      const int64_t needed = exact["count"].ids()[0];
      EXPECT_TRUE(SameBits(Run(call.With("capacity", needed)), exact)) << mode.name;
      for (int64_t capacity : IdList{0, 1, needed / 2, needed - 1}) {
        const Args padded = call.args.With("capacity", capacity);
        Call overflowing(FindOp(call.op), padded.With(DestinationsLike(AtCapacity(exact, padded))),
                         device());
        EXPECT_TRUE(Refused(overflowing.Run(), HK_ERR_CAPACITY,
                            "capacity is " + std::to_string(capacity) + ", and " +
                                std::to_string(needed) + " are needed"));
        EXPECT_EQ(overflowing.tensor("count").Read().ids(), IdList{needed}) << mode.name;
      }
    }
  }
}

TEST_P(SampleErrors, InputsAreNeverModified) {
  for (const Mode &mode : Modes()) {
    for (const SampleCall &sample :
         {In(mode), In(mode).AsBlock(), WithId(In(mode), "targets", 1, 9)}) {
      Call call(FindOp(sample.op), sample.args, device());
      call.Run();
      for (const auto &[name, value] : sample.args.Tensors()) {
        EXPECT_EQ(Difference(call.tensor(name).Read(), value.array), "")
            << mode.name << " " << name;
      }
    }
  }
}

HK_TEST_ON_EACH_DEVICE(SampleErrors);

}  // namespace
}  // namespace hktest

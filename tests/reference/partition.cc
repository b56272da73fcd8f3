#include "tests/reference/partition.h"

#include <algorithm>

namespace hktest::reference {
namespace {

struct Partition {
  explicit Partition(const Args &args)
      : ranges(args.Has("ranges") ? args["ranges"].ids() : IdList()),
        num_parts(ranges.empty() ? args.at("num_parts").integer : ranges.size() - 1) {}

  int64_t PartOf(int64_t id) const {
    if (ranges.empty()) return id % num_parts;
    return std::upper_bound(ranges.begin(), ranges.end(), id) - ranges.begin() - 1;
  }

  IdList ranges;
  int64_t num_parts;
};

}  // namespace

Args Permutation(const Args &args) {
  const Partition partition(args);
  std::vector<IdList> positions(partition.num_parts);
  int64_t position = 0;
  for (int64_t id : args["ids"].ids()) positions.at(partition.PartOf(id)).push_back(position++);
  IdList perm, counts;
  for (const IdList &of_part : positions) {
    perm.insert(perm.end(), of_part.begin(), of_part.end());
    counts.push_back(of_part.size());
  }
  return {{"perm", Ids(perm, args["ids"].dtype)}, {"counts", Ids(counts, kInt64)}};
}

Args ToLocal(const Args &args) {
  const Partition partition(args);
  IdList ids = args["ids"].ids();
  for (int64_t &id : ids) {
    id =
        args.Has("ranges") ? id - partition.ranges[partition.PartOf(id)] : id / partition.num_parts;
  }
  return {{"out", Ids(ids, args["ids"].dtype)}};
}

Args ToGlobal(const Args &args) {
  const Partition partition(args);
  const int64_t part = args.at("part").integer;
  IdList ids = args["ids"].ids();
  for (int64_t &id : ids) {
    id = partition.ranges.empty() ? id * partition.num_parts + part : id + partition.ranges[part];
  }
  return {{"out", Ids(ids, args["ids"].dtype)}};
}

}  // namespace hktest::reference

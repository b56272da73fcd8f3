#include "tests/support/partition_case.h"

#include <algorithm>

namespace hktest {

IdList SpreadIds(int64_t count, int64_t num_ids, Spread spread) {
  Random random(count);
  IdList ids(count);
  for (int64_t &id : ids) {
    id = spread == Spread::kCrowded && random.Below(10) > 0 ? num_ids - 1 : random.Below(num_ids);
  }
  if (spread == Spread::kSorted) std::sort(ids.begin(), ids.end());
  return ids;
}

std::vector<Args> Partitions(int64_t num_parts, int64_t num_ids, DLDataType range_type) {
  Random random(num_parts);
  IdList even = {0, num_ids}, crowded = even;
  for (int64_t part = 1; part < num_parts; part++) {
    even.push_back(static_cast<int64_t>(static_cast<__int128>(num_ids) * part / num_parts));
    crowded.push_back(random.Below(4) == 0 ? crowded.back()
                                           : random.Below(num_ids) >> random.Below(16));
  }
  std::sort(even.begin(), even.end());
  std::sort(crowded.begin(), crowded.end());
  return {{{"num_parts", num_parts}, {"num_ids", num_ids}},
          {{"ranges", Ids(even, range_type)}},
          {{"ranges", Ids(crowded, range_type)}}};
}

}  // namespace hktest

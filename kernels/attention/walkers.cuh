// What each kind of pass does with a *step*: four edges, whose loads are all started before the
// first is used. A walker lasts for one chunk of one run. An edge that is not there adds nothing.
#ifndef HOPKIT_KERNELS_ATTENTION_WALKERS_CUH
#define HOPKIT_KERNELS_ATTENTION_WALKERS_CUH

#include "kernels/attention/sums.cuh"

namespace hk::attention {

#define HK_EACH_EDGE(e) _Pragma("unroll") for (int e = 0; e < 4; e++)

template <typename Access>
struct Step {
  using Real = typename Access::Real;
  using Id = typename Access::Id;
  static constexpr Id kNoEdge = ~Id{0};

  __device__ bool has(int e) const { return ids[e] != kNoEdge; }

  // What dropout multiplies each weight by. Call it between starting a step's loads and using them:
  // its branch keeps the compiler from saving registers by holding a load back until another
  // arrives.
  __device__ Four<Real> factors(const Pass &pass) const {
    __syncwarp();
    Four<Real> factors = {1, 1, 1, 1};
    if (pass.dropout.is_on) {
      Four<uint32_t> heads;
      memcpy(&heads, __builtin_assume_aligned(kept, alignof(Four<uint32_t>)), sizeof heads);
      HK_EACH_EDGE(e) factors[e] = heads[e] & head_bit ? static_cast<Real>(pass.kept_scale) : 0;
      __syncwarp();
    }
    return factors;
  }

  Four<Id> ids;
  const uint32_t *kept;  // for each edge, the heads that dropout keeps
  uint32_t head_bit;
};

// A lane's columns of the rows that a step gathers.
template <typename Access>
struct Gathered {
  using Real = typename Access::Real;

  __device__ Gathered(const Columns<Access> &from, const Step<Access> &step) : columns(from) {
    HK_EACH_EDGE(e) raws[e] = columns.load(step.ids[e], step.has(e));
  }
  __device__ Four<Real> operator[](int e) const { return columns.values(raws[e]); }

  // Adding a step's sum at once keeps the rounding errors of a long run small.
  __device__ void add_to(Four<Real> &sums, Real decay, const Four<Real> &weights) const {
    const Four<Real> a = (*this)[0], b = (*this)[1], c = (*this)[2], d = (*this)[3];
#pragma unroll
    for (int i = 0; i < kColumns; i++) {
      sums[i] = fma(sums[i], decay, dot(weights, {a[i], b[i], c[i], d[i]}));
    }
  }

  const Columns<Access> &columns;
  typename Access::Raw raws[4];
};

template <typename Real>
__device__ Four<Real> operator*(const Four<Real> &a, const Four<Real> &b) {
  return {a[0] * b[0], a[1] * b[1], a[2] * b[2], a[3] * b[3]};
}

template <typename Real>
__device__ Real add_up(const Four<Real> &terms) {
  return (terms[0] + terms[1]) + (terms[2] + terms[3]);
}

// Turns scores into weights against a new peak, and returns what older sums must be multiplied by.
template <typename Access, typename Real>
__device__ Real raise_peak(const Step<Access> &step, Sums<Real> &sums, Four<Real> &scores) {
  Real peak = sums.peak;
  HK_EACH_EDGE(e) {
    if (!step.has(e)) scores[e] = -INFINITY;
    peak = fmax(peak, scores[e]);
  }
  const Real decay = exponential(sums.peak - peak);
  HK_EACH_EDGE(e) scores[e] = exponential(scores[e] - peak);
  sums.peak = peak;
  sums.total = fma(sums.total, decay, add_up(scores));
  return decay;
}

// What every walker has. A void run stands on row 0.
template <typename AccessType, hk_attention_kind kKindOfPass>
struct Walker {
  using Access = AccessType;
  using Real = typename Access::Real;
  using Id = typename Access::Id;
  static constexpr hk_attention_kind kKind = kKindOfPass;

  __device__ Walker(const Pass &of, const Place &at, Id own_row)
      : pass(of), place(at), row(own_row), values(pass.values, pass.value_width, place) {}
  __device__ Real factor() const { return pass.slope_or_scale; }

  // Ends a chunk. `scalar` starts at 0, and is carried from each chunk to the next.
  __device__ void close(bool, Real &) {}

  const Pass &pass;
  const Place &place;
  const Id row;
  const Columns<Access> values;
  Sums<Real> sums;
};

template <typename Access>
struct GatForward : Walker<Access, HK_GAT_FORWARD> {
  using Base = Walker<Access, HK_GAT_FORWARD>;
  using Base::pass, Base::sums, typename Base::Real;

  __device__ GatForward(const Pass &of, const Place &at, typename Base::Id row)
      : Base(of, at, row),
        own_score(read_score<Access>(pass.own_keys, row, at.head)),
        scores(pinned(pass.keys.data + at.head * hk_real_bytes(Access::score_type(pass.keys)))) {}

  __device__ void add(const Step<Access> &step) {
    const hk_real type = Access::score_type(pass.keys);
    Four<Bits<Real>> bits;
    HK_EACH_EDGE(e) {
      const char *score = row_at(scores, step.ids[e], pass.keys.row_bytes);
      bits[e] = step.has(e) ? load_bits<Real>(type, score, 0) : 0;
    }
    const Gathered<Access> x(this->values, step);
    const Four<Real> kept = step.factors(this->pass);
    Four<Real> raw, weights, sloped;
    HK_EACH_EDGE(e) {
      raw[e] = own_score + widen(type, bits[e]);
      weights[e] = raw[e] > 0 ? raw[e] : raw[e] * this->factor();
    }
    const Real decay = raise_peak(step, sums, weights);
    HK_EACH_EDGE(e) sloped[e] = raw[e] > 0 ? 0 : weights[e];
    sums.extra = fma(sums.extra, decay, add_up(sloped));
    x.add_to(sums.first, decay, weights * kept);
    if (pass.second_width > 0) x.add_to(sums.second, decay, sloped * kept);
  }

  const Real own_score;
  char *const scores;
};

// The sum over edges of weight * (x . grad) is x . (the sum of weight * grad), so that no edge
// needs a dot product.
template <typename Access>
struct GatBySource : Walker<Access, HK_GAT_BY_SOURCE> {
  using Base = Walker<Access, HK_GAT_BY_SOURCE>;
  using Base::pass, Base::sums, typename Base::Real;

  __device__ GatBySource(const Pass &of, const Place &at, typename Base::Id row)
      : Base(of, at, row),
        own_score(read_score<Access>(pass.own_keys, row, at.head)),

        notes(pinned(pass.notes.template of_head<Real>(at.head))) {
    x().prefetch(row);  // to hold it during the walk would take the registers of a gather
  }
  __device__ Columns<Access> x() const { return {pass.own_values, pass.value_width, this->place}; }

  __device__ void add(const Step<Access> &step) {
    Note<Real> noted[4];
    HK_EACH_EDGE(e) noted[e] = step.has(e) ? *pass.notes.at(notes, step.ids[e]) : Note<Real>{};
    const Gathered<Access> grad(this->values, step);
    const Four<Real> kept = step.factors(this->pass);
    Four<Real> weights, sloped, products;
    HK_EACH_EDGE(e) {
      const Real raw = own_score + noted[e].score, rate = raw > 0 ? 1 : this->factor();
      weights[e] = step.has(e) ? exponential(raw * rate - noted[e].log_sum) : 0;
      sloped[e] = weights[e] * rate;
      products[e] = noted[e].product;
    }
    sums.total += dot(sloped, products);
    grad.add_to(sums.first, 1, weights * kept);
    grad.add_to(sums.second, 1, sloped * kept);
  }

  __device__ void close(bool is_empty, Real &scalar) {
    const Real share = dot(x().read(this->row, !is_empty), sums.second);
    scalar += add_across_head(pass.geometry, share);
    if (this->place.column < kChunkColumns) scalar -= sums.total;
    sums.extra = scalar;
  }

  const Real own_score;

  Note<Real> *const notes;
};

// The dot products of a row's own head with those that a step gathers.
template <typename Access>
struct Products {
  using Real = typename Access::Real;
  using Id = typename Access::Id;

  __device__ Products(const hk_matrix &own_rows, const hk_matrix &gathered_rows, int32_t columns,
                      const Place &place, Id row)
      : own_matrix(own_rows),
        matrix(gathered_rows),
        width(columns),
        own(Columns<Access>(own_rows, width, place).read(row, true)) {}

  // A head of several chunks is read whole for each of them.
  __device__ Four<Real> of(const Pass &pass, const Place &place, Id row, const Step<Access> &step,
                           const Gathered<Access> &gathered) const {
    Four<Real> products = {};
    if (pass.geometry.num_chunks == 1) {
      HK_EACH_EDGE(e) products[e] = dot(own, gathered[e]);
    } else {
#pragma unroll 1
      for (Place chunk = {place.head, place.column % kChunkColumns, place.has_head};
           chunk.column < width; chunk.column += kChunkColumns) {
        const Four<Real> part = Columns<Access>(own_matrix, width, chunk).read(row, true);
        const Columns<Access> columns(matrix, width, chunk);
        HK_EACH_EDGE(e) products[e] += dot(part, columns.read(step.ids[e], step.has(e)));
      }
    }
    add_across_head(pass.geometry, products);
    return products;
  }

  const hk_matrix &own_matrix, &matrix;
  const int32_t width;
  const Four<Real> own;
};

template <typename Access, hk_attention_kind kKind>
struct DotWalker : Walker<Access, kKind> {
  using Base = Walker<Access, kKind>;
  using Base::pass, typename Base::Real;

  __device__ DotWalker(const Pass &of, const Place &at, typename Base::Id row)
      : Base(of, at, row),
        keys(pass.keys, pass.key_width, at),
        key_products(pass.own_keys, pass.keys, pass.key_width, at, row) {}

  __device__ Four<Real> score(const Step<Access> &step, const Gathered<Access> &gathered) const {
    Four<Real> scores = key_products.of(pass, this->place, this->row, step, gathered);
    HK_EACH_EDGE(e) scores[e] *= this->factor();
    return scores;
  }

  const Columns<Access> keys;
  const Products<Access> key_products;
};

template <typename Access>
struct DotForward : DotWalker<Access, HK_DOT_FORWARD> {
  using Base = DotWalker<Access, HK_DOT_FORWARD>;
  using Base::Base, typename Base::Real;

  __device__ void add(const Step<Access> &step) {
    const Gathered<Access> k(this->keys, step), v(this->values, step);
    const Four<Real> kept = step.factors(this->pass);
    Four<Real> weights = this->score(step, k);
    const Real decay = raise_peak(step, this->sums, weights);
    v.add_to(this->sums.first, decay, weights * kept);
  }
};

template <typename Access, hk_attention_kind kKind>
struct DotBackward : DotWalker<Access, kKind> {
  using Base = DotWalker<Access, kKind>;
  using Base::pass, Base::sums, typename Base::Real;
  static constexpr bool kBySource = kKind == HK_DOT_BY_SOURCE;

  __device__ DotBackward(const Pass &of, const Place &at, typename Base::Id row)
      : Base(of, at, row),
        value_products(pass.own_values, pass.values, pass.value_width, at, row),
        notes(pass.notes.template of_head<Real>(at.head)),
        own_note(kBySource ? Note<Real>{} : *pass.notes.at(notes, row)) {}

  __device__ void add(const Step<Access> &step) {
    Note<Real> noted[4];
    HK_EACH_EDGE(e) {
      noted[e] = kBySource && step.has(e) ? *pass.notes.at(notes, step.ids[e]) : own_note;
    }
    const Gathered<Access> keys(this->keys, step), values(this->values, step);
    const Four<Real> kept = step.factors(this->pass);
    Four<Real> weights = this->score(step, keys);
    Four<Real> rates = value_products.of(pass, this->place, this->row, step, values) * kept;
    HK_EACH_EDGE(e) {
      // Another device's log-sum can be below a large score by its rounding.
      const Real exponent = weights[e] - noted[e].log_sum;
      weights[e] = step.has(e) ? exponential(exponent > 0 ? 0 : exponent) : 0;
      rates[e] = step.has(e) ? weights[e] * (rates[e] - noted[e].product) * this->factor() : 0;
    }
    keys.add_to(sums.second, 1, rates);
    if (kBySource) values.add_to(sums.first, 1, weights * kept);
  }

  const Products<Access> value_products;
  Note<Real> *const notes;
  const Note<Real> own_note;
};

#undef HK_EACH_EDGE

}  // namespace hk::attention

#endif

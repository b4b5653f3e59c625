// Philox4x32-10 (Salmon et al. 2011). A draw depends on its key, number and index alone.
#pragma once

#include "common/view.h"

namespace csu {

struct RandomWords {
  uint32_t word[4];
};

CSU_INLINE RandomWords philox(uint64_t key, uint64_t number, uint64_t index = 0) {
  uint32_t c0 = static_cast<uint32_t>(number), c1 = number >> 32;
  uint32_t c2 = static_cast<uint32_t>(index), c3 = index >> 32;
  uint32_t k0 = static_cast<uint32_t>(key), k1 = key >> 32;
  CSU_UNROLL
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53u} * c0;
    const uint64_t second = uint64_t{0xCD9E8D57u} * c2;
    c0 = static_cast<uint32_t>(second >> 32) ^ c1 ^ k0;
    c1 = static_cast<uint32_t>(second);
    c2 = static_cast<uint32_t>(first >> 32) ^ c3 ^ k1;
    c3 = static_cast<uint32_t>(first);
    k0 += 0x9E3779B9u;
    k1 += 0xBB67AE85u;
  }
  return {{c0, c1, c2, c3}};
}

// The draws of one sample of a batch. `seed` holds the key and the number of the first sample.
struct SampleDraws {
  uint64_t key, number;

  CSU_INLINE SampleDraws(const View& seed, int64_t sample)
      : key(seed.as<uint64_t>()[0]), number(seed.as<uint64_t>()[seed.offset(1)] + sample) {}
  CSU_INLINE RandomWords operator[](uint64_t index) const { return philox(key, number, index); }
};

// An integer in [0, bound), for bound < 2^31.
CSU_INLINE int64_t below(uint32_t word, int64_t bound) { return (int64_t{word} * bound) >> 32; }

}  // namespace csu

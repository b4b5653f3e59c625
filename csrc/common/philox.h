// Philox4x32-10 (Salmon et al. 2011). A draw depends on its key and number alone.
#pragma once

#include "common/scalar.h"

namespace csu {

struct RandomWords {
  uint32_t word[4];
};

CSU_INLINE RandomWords philox(uint64_t key, uint64_t number) {
  uint32_t c0 = static_cast<uint32_t>(number), c1 = number >> 32, c2 = 0, c3 = 0;
  uint32_t k0 = static_cast<uint32_t>(key), k1 = key >> 32;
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

// An integer in [0, bound), for bound < 2^31.
CSU_INLINE int64_t below(uint32_t word, int64_t bound) { return (int64_t{word} * bound) >> 32; }

}  // namespace csu

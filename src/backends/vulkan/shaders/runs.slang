// Eight adjacent floats of any width, fetched 16 bytes at a time. Fetching is apart from decoding,
// so that a thread can have many accesses under way.

static const int RUN = 8;

#define EACH(name, count) [unroll] for (int name = 0; name < (count); ++name)

struct RunBits {
  uint4 first = uint4(0);
  uint4 second = uint4(0);  // unused by 16-bit types
};

struct Run {
  float4 low = float4(0);
  float4 high = float4(0);
};

RunBits fetch_run<E : IElement>(Address base, int index) {
  let cells = (uint4*)element_at<E>(base, index);
  RunBits bits = {};
  bits.first = loadAligned<16>(cells);
  if (E.BYTES == 4) bits.second = loadAligned<16>(cells + 1);
  return bits;
}

float4 decode_words<E : IElement>(uint4 words) where E.Value == float {
  return float4(E.decode(__intCast<E.Stored>(words.x)), E.decode(__intCast<E.Stored>(words.y)),
                E.decode(__intCast<E.Stored>(words.z)), E.decode(__intCast<E.Stored>(words.w)));
}

float4 decode_pairs<E : IElement>(uint2 words) where E.Value == float {
  return decode_words<E>(uint4(words.x, words.x >> 16, words.y, words.y >> 16));
}

Run decode_run<E : IElement>(RunBits bits) where E.Value == float {
  if (E.BYTES == 4) return {decode_words<E>(bits.first), decode_words<E>(bits.second)};
  return {decode_pairs<E>(bits.first.xy), decode_pairs<E>(bits.first.zw)};
}

Run load_run<E : IElement>(Address base, int index) where E.Value == float {
  return decode_run<E>(fetch_run<E>(base, index));
}

float add_products(Run a, Run b, float sum) {
  [ForceUnroll] for (int i = 0; i < 4; ++i) sum = fma(a.low[i], b.low[i], sum);
  [ForceUnroll] for (int i = 0; i < 4; ++i) sum = fma(a.high[i], b.high[i], sum);
  return sum;
}

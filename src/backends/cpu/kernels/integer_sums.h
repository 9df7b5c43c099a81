// How the int32 sums of an 8-bit kernel start and end.
//
// The sum of (a - a_zero) (b - b_zero) is that of a b, less a_zero times the column's sum of
// b - b_zero, less b_zero times the row's sum of a. All of it wraps around as int32 does.
#pragma once

#include "backends/cpu/kernels/bytes.h"
#include "backends/cpu/kernels/requantize.h"

namespace dmlx::cpu::DMLX_ISA {

inline constexpr int64_t kPanel = kPanelVectors * kLanes;
using PanelRow = Bits[kPanelVectors];

// Calls `visit(product)` with each panel's part of a product.
template <class Visit>
DMLX_INLINE void for_each_panel(const IntegerProduct& whole, const Visit& visit) {
  IntegerProduct p = whole;
  for (int64_t left = whole.columns; left > 0; left -= kPanel) {
    const int8_t* next = p.b + 4 * p.quads * kPanel;
    p.columns = least(left, kPanel);
    p.upcoming = left > kPanel ? next : whole.upcoming;
    visit(p);
    p.column += kPanel;
    p.b = next;
    p.terms.sums += kPanel;
    if (p.terms.zeros != nullptr) p.terms.zeros += kPanel;
  }
}

// What the sums of a panel's columns start from. `own` is where they come in `terms`.
DMLX_INLINE void find_starts(PanelRow& starts, const ColumnTerms& terms, int64_t own,
                             const Requantization& finish, int64_t column, int64_t columns) {
  for_each_vector(columns, [&](int64_t at, int64_t lanes) DMLX_LAMBDA {
    Bits start = load<Bits>(terms.sums + own + at) * -static_cast<uint32_t>(terms.a_zero);
    if (finish.integer_bias != nullptr) {
      start += load_first_bytes(finish.integer_bias + column + at, 4 * lanes);
    }
    starts[at / kLanes] = start;
  });
}

// Of one panel, from `row` of the product on.
DMLX_INLINE void finish_sums(Sums& sums, const IntegerProduct& p, const Requantization& finish,
                             int64_t row, int64_t rows) {
  for (int64_t at = 0; p.terms.zeros != nullptr && at < p.columns; at += kLanes) {
    const Bits zeros = load<Bits>(p.terms.zeros + at);
    for (int64_t i = 0; i < rows; ++i) {
      sums.values[i][at / kLanes] -= zeros * static_cast<uint32_t>(p.row_sums[row + i]);
    }
  }
  requantize(sums, finish, p.row + row, rows, p.column, p.columns);
}

}  // namespace dmlx::cpu::DMLX_ISA

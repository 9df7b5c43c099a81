// Shared memory is counted in 16-byte cells: eight float16 or four float32.
groupshared uint4 cells[CELLS];

uint4 load_cell(Address base, int index) {
  return loadAligned<16>((uint4*)element_at<UInt16>(base, index));
}

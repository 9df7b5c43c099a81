#include "entry/entry.h"

extern "C" STANDIN_EXPORT HRESULT DXCoreCreateAdapterFactory(REFIID iid, void** factory) {
  return standin::create_factory(iid, factory);
}

// Microsoft's headers, in the order that they need.
#pragma once

#include <wsl/winadapter.h>

#include <directx/DirectML.h>
#include <directx/d3d12.h>
#include <directx/d3d12sdklayers.h>
#include <directx/dxcore.h>

// Never runs. Synchronization validation cannot follow device addresses, so in debug mode each
// kernel's tensors are also bound to this shader, which is dispatched with no work groups.

#if WRITES
[vk::binding(0)] RWStructuredBuffer<uint> tensor;
KERNEL { tensor[0] = 0; }
#else
[vk::binding(0)] StructuredBuffer<uint> tensor;
KERNEL { store<UInt32>(arguments.output, 0, tensor[0]); }
#endif

// The DirectML device.
#include <algorithm>

#include "api/binding_table.h"
#include "api/device.h"
#include "entry/entry.h"

namespace standin {
namespace {

class OperatorObject : public Object<IDMLOperator> {
 public:
  OperatorObject(Tracked* device, Operator checked_operator)
      : Object(device), op(std::make_shared<Operator>(std::move(checked_operator))) {}

  const std::shared_ptr<const Operator> op;
};

bool computes_in_float32(const Operator& op) {
  const auto is_wide = [](const std::optional<Tensor>& tensor) {
    return tensor && tensor->type == DML_TENSOR_DATA_TYPE_FLOAT32;
  };
  return !op.name.ends_with("CAST") && std::ranges::any_of(op.inputs, is_wide);
}

std::shared_ptr<const Operator> spoiled(Operator op) {
  op.kernel = [right = op.kernel](const Views& in, const Views& out) {
    right(in, out);
    out[0].set(0, kPoison);
  };
  return std::make_shared<Operator>(std::move(op));
}

class DmlDevice : public Object<IDMLDevice1> {
 public:
  explicit DmlDevice(Device* device) : Object(device), model_(device->model) {}

  HRESULT GetDeviceRemovedReason() override { return removed_reason(); }

  HRESULT CheckFeatureSupport(DML_FEATURE feature, UINT query_size, const void* query,
                              UINT data_size, void* data) override {
    return fallible("CheckFeatureSupport", [&] {
      if (feature == DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT) {
        return answer(&DmlDevice::type_support, query_size, query, data_size, data);
      }
      require(feature == DML_FEATURE_FEATURE_LEVELS, kReference, "the feature is unknown");
      return answer(&DmlDevice::highest_level, query_size, query, data_size, data);
    });
  }

  HRESULT CreateOperator(const DML_OPERATOR_DESC* desc, REFIID iid, void** result) override {
    return fallible("CreateOperator", [&] {
      Operator op = make_operator(*desc, model_.level);
      for (const auto& input : op.inputs) {
        if (input) require_supported(input->type);
      }
      for (const Tensor& output : op.outputs) require_supported(output.type);
      return create<OperatorObject>(iid, result, this, std::move(op));
    });
  }

  HRESULT CompileGraph(const DML_GRAPH_DESC* desc, DML_EXECUTION_FLAGS flags, REFIID iid,
                       void** result) override {
    return fallible("CompileGraph", [&] {
      require((flags & DML_EXECUTION_FLAG_DESCRIPTORS_VOLATILE) == 0, kReference,
              "the stand-in lacks volatile descriptors");
      Graph::Operators operators;
      for (const DML_GRAPH_NODE_DESC& node : std::span(desc->Nodes, desc->NodeCount)) {
        require(node.Type == DML_GRAPH_NODE_TYPE_OPERATOR, 32, "a node is not an operator");
        const auto object = object_at<OperatorObject>(
            static_cast<const DML_OPERATOR_GRAPH_NODE_DESC*>(node.Desc)->Operator);
        require(object->parent.get() == this, kReference, "an operator is another device's");
        require((flags & DML_EXECUTION_FLAG_ALLOW_HALF_PRECISION_COMPUTATION) == 0 ||
                    !computes_in_float32(*object->op),
                104, "half precision is allowed, and ", object->op->name, " is in float32");
        operators.push_back(is_faulty(*object->op, flags) ? spoiled(*object->op) : object->op);
      }
      return create<CompiledOperator>(iid, result, this, Graph(*desc, operators));
    });
  }

  HRESULT CreateOperatorInitializer(UINT count, IDMLCompiledOperator* const* operators, REFIID iid,
                                    void** result) override {
    return fallible("CreateOperatorInitializer", [&] {
      return create<Initializer>(iid, result, this, std::span(operators, count));
    });
  }

  HRESULT CreateCommandRecorder(REFIID iid, void** result) override {
    return fallible("CreateCommandRecorder",
                    [&] { return create<CommandRecorder>(iid, result, this); });
  }

  HRESULT CreateBindingTable(const DML_BINDING_TABLE_DESC* desc, REFIID iid,
                             void** result) override {
    return fallible("CreateBindingTable",
                    [&] { return create<BindingTable>(iid, result, this, desc); });
  }

 private:
  bool is_faulty(const Operator& op, DML_EXECUTION_FLAGS flags) const {
    const bool uses_metacommands = (flags & DML_EXECUTION_FLAG_DISABLE_META_COMMANDS) == 0;
    const WrongProducts when = state().wrong_products;
    return !model_.unified_memory && op.name.ends_with("GEMM") &&
           (when == WrongProducts::Always ||
            (when == WrongProducts::WithMetacommands && uses_metacommands));
  }

  // The NPU has no 64-bit type (rule 73).
  Types supported_types() const {
    return model_.kind == AdapterKind::Npu ? kNumber & ~kInt64 : kAnyType;
  }

  void require_supported(Type type) const {
    require(is_in(type, supported_types()), 73, "the adapter does not support ", name_of(type));
  }

  DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT type_support(
      const DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT& query) const {
    const bool is_nibble = is_in(query.DataType, kNibbles);
    require(!is_nibble || model_.level >= DML_FEATURE_LEVEL_6_3, 78, "4-bit types are unknown");
    return {is_nibble || is_in(query.DataType, supported_types())};
  }

  DML_FEATURE_DATA_FEATURE_LEVELS highest_level(
      const DML_FEATURE_QUERY_FEATURE_LEVELS& query) const {
    std::optional<DML_FEATURE_LEVEL> best;
    for (auto level : std::span(query.RequestedFeatureLevels, query.RequestedFeatureLevelCount)) {
      if (level <= model_.level && level > best) best = level;
    }
    require(best.has_value(), 10, "the device has none of the requested feature levels");
    return {*best};
  }

  template <class Query, class Data>
  HRESULT answer(Data (DmlDevice::*method)(const Query&) const, UINT query_size, const void* query,
                 UINT data_size, void* data) const {
    require(query_size == sizeof(Query) && data_size == sizeof(Data), kReference,
            "the query or the data has the wrong size");
    *static_cast<Data*>(data) = (this->*method)(*static_cast<const Query*>(query));
    return S_OK;
  }

  const AdapterModel& model_;
};

}  // namespace

HRESULT create_dml_device(ID3D12Device* parent, DML_CREATE_DEVICE_FLAGS flags,
                          DML_FEATURE_LEVEL minimum, REFIID iid, void** device) {
  return fallible_call("DMLCreateDevice1", nullptr, [&] {
    const auto direct3d = object_at<Device>(parent);
    if (FAILED(direct3d->removal)) return DXGI_ERROR_DEVICE_REMOVED;
    // Some versions refuse a minimum above 5_0 though they have the level (rule 10).
    if (minimum > DML_FEATURE_LEVEL_5_0) return DXGI_ERROR_UNSUPPORTED;
    if ((flags & DML_CREATE_DEVICE_FLAG_DEBUG) != 0 && !state().has_debug_layers) {
      return DXGI_ERROR_SDK_COMPONENT_MISSING;
    }
    return create<DmlDevice>(iid, device, direct3d.get());
  });
}

}  // namespace standin

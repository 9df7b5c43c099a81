#include "plan/homes.h"

#include <algorithm>

namespace dmlx {
namespace {

struct Part {
  NodeId id;
  Home home;
};

class HomeFinder {
 public:
  HomeFinder(const Graph& graph, const Fusion& fusion, const PlanOptions& options)
      : graph_(graph), fusion_(fusion), options_(options) {}

  // From the outputs back, so that a value goes to the last concatenation that reads it.
  std::map<NodeId, Home> find(const std::vector<LayoutWish>& wishes) && {
    for (NodeId id = graph_.size(); id-- > 0;) {
      const Node& node = graph_[id];
      if (node.op != Op::Concat) continue;
      if (!homes_.contains(id)) {
        if (const std::optional<Home> shared = shared_home(node)) {
          homes_.emplace(id, *shared);
        } else if (const std::optional<Order>& order = wishes[id].order) {
          homes_.emplace(id, Home{id, strides_in_order(node.shape, *order)});
        } else {
          continue;
        }
      }
      for (const Part& part : parts_of(node, homes_.at(id))) {
        const std::optional<Part> source = beneath_views(part);
        if (source && can_live_there(*source)) homes_.try_emplace(source->id, source->home);
      }
    }
    return std::move(homes_);
  }

 private:
  std::vector<Part> parts_of(const Node& concat, Home home) const {
    const int64_t axis = concat.attributes.axes[0];
    std::vector<Part> parts;
    for (const NodeId operand : concat.operands) {
      parts.push_back({operand, home});
      home.offset += graph_[operand].shape[axis] * home.strides[axis];
    }
    return parts;
  }

  std::optional<Home> shared_home(const Node& concat) const {
    const auto first = homes_.find(concat.operands[0]);
    if (first == homes_.end()) return {};
    const auto is_there = [&](const Part& part) {
      const auto found = homes_.find(part.id);
      return found != homes_.end() && found->second == part.home;
    };
    if (!std::ranges::all_of(parts_of(concat, first->second), is_there)) return {};
    return first->second;
  }

  // The value that a part reshapes or transposes, and where it has to lie for that.
  std::optional<Part> beneath_views(Part part) const {
    while (graph_[part.id].op == Op::Reshape || graph_[part.id].op == Op::Transpose) {
      const Node& view = graph_[part.id];
      part.id = view.operands[0];
      const std::optional<Sizes> strides =
          view.op == Op::Reshape
              ? reshape_strides(view.shape, part.home.strides, graph_[part.id].shape)
              : permute(part.home.strides, inverse_permutation(view.attributes.axes));
      if (!strides) return {};
      part.home.strides = *strides;
    }
    return part;
  }

  bool can_live_there(const Part& part) const {
    const Node& node = graph_[part.id];
    if (node.op == Op::Concat) return true;
    const SymbolicView view{0, node.dtype, node.shape, part.home.strides, part.home.offset};
    const auto group = fusion_.groups.find(part.id);
    const std::optional<NodeId> maker =
        group == fusion_.groups.end() ? part.id : group->second.producer;
    if (!maker) return has_whole_runs(view, order_of(view));
    const Node& kernel = graph_[*maker];
    if (!has_trait(kernel.op, kProduces) || kernel.dtype != node.dtype) return false;
    const Gaps gaps = options_.gaps(kernel);
    const Order order = result_order(kernel);
    if (gaps == Gaps::None || !has_whole_runs(view, order)) return false;
    return gaps == Gaps::Anywhere || with_pitch(view, order).has_value();
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const PlanOptions& options_;
  std::map<NodeId, Home> homes_;
};

}  // namespace

std::map<NodeId, Home> find_homes(const Graph& graph, const Fusion& fusion,
                                  const std::vector<LayoutWish>& wishes,
                                  const PlanOptions& options) {
  return HomeFinder(graph, fusion, options).find(wishes);
}

}  // namespace dmlx

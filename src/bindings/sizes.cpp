#include "bindings/support.h"

namespace dmlx::bindings {
namespace {

// Plain data, from which `rebuild` makes the Size again.
py::object spell(const Size& size) {  // NOLINT(misc-no-recursion): of limited depth
  py::list monomials;
  for (const auto& [coefficient, factors] : size.terms()->monomials) {
    py::list spelled;
    for (const FactorPtr& x : factors) {
      spelled.append(py::make_tuple(static_cast<int>(x->kind), to_tuple(x->arguments), x->scale,
                                    x->symbol, x->name, x->bounds.low, x->bounds.high));
    }
    monomials.append(py::make_tuple(coefficient, spelled));
  }
  return py::make_tuple(size.constant(), monomials);
}

Size rebuild(const py::tuple& state) {
  using Spelled = std::tuple<int, Sizes, double, Symbol, std::string, double, double>;
  Size sum = state[0].cast<int64_t>();
  for (const auto& [coefficient, factors] :
       state[1].cast<std::vector<std::pair<int64_t, std::vector<Spelled>>>>()) {
    Size product = coefficient;
    for (const auto& [kind, arguments, scale, symbol, name, low, high] : factors) {
      product *= arguments.empty()
                     ? Size::named(symbol, name, {low, high})
                     : apply_factor(static_cast<Factor::Kind>(kind), arguments, scale);
    }
    sum += product;
  }
  return sum;
}

}  // namespace

void bind_sizes(py::module_& module) {
  py::class_<VaryingSize>(module, "Size", "A size that varies. One that does not is an int.")
      .def_property_readonly(
          "bounds",
          [](const VaryingSize& x) { return std::pair(x.size.bounds().low, x.size.bounds().high); })
      .def_property_readonly("symbols",
                             [](const VaryingSize& x) {
                               return std::vector(x.size.symbols().begin(), x.size.symbols().end());
                             })
      .def_property_readonly("key", [](const VaryingSize& x) { return x.size.fingerprint().hex(); })
      .def("__str__", [](const VaryingSize& x) { return to_text(x.size); })
      .def(py::pickle([](const VaryingSize& x) { return py::tuple(spell(x.size)); },
                      [](const py::tuple& state) { return VaryingSize{rebuild(state)}; }));

  module.def(
      "named_size",
      [](Symbol symbol, std::string name, double low, double high) {
        return Size::named(symbol, std::move(name), {low, high});
      },
      "symbol"_a, "name"_a, "low"_a, "high"_a);
  module.def("add_sizes", [](const Size& a, const Size& b) { return a + b; }, "a"_a, "b"_a);
  module.def("subtract_sizes", [](const Size& a, const Size& b) { return a - b; }, "a"_a, "b"_a);
  module.def("multiply_sizes", [](const Size& a, const Size& b) { return a * b; }, "a"_a, "b"_a);
  module.def("divide_sizes", [](const Size& a, const Size& b) { return a / b; }, "a"_a, "b"_a);
  module.def("smaller_size", &minimum, "a"_a, "b"_a);
  module.def("larger_size", &maximum, "a"_a, "b"_a);
  module.def("stretched_size", &stretched, "a"_a, "b"_a);
  module.def("scaled_size", &scaled, "a"_a, "factor"_a);

  py::class_<SizeValues>(module, "SizeValues")
      .def(py::init())
      .def("set", &SizeValues::set, "symbol"_a, "value"_a)
      .def(
          "get",
          [](SizeValues& values, const Size& size) {
            return values.knows(size) ? std::optional(values(size)) : std::nullopt;
          },
          "size"_a);
}

}  // namespace dmlx::bindings

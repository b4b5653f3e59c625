// Builds a Program from the objects of csu_fast/engine/graph.py.
#pragma once

#include "bindings/casters.h"
#include "cpu/engine/program.h"

namespace csu::engine {

// A Python value keeps its native twin in `native`, so that a later program finds its rows.
class GraphReader {
 public:
  std::vector<std::shared_ptr<Value>> values;

  Value* value(pybind11::handle described) {
    if (described.attr("native").is_none()) {
      auto made = std::make_shared<Value>();
      std::tie(made->samples, made->channels, made->height, made->width) = shape(described);
      made->saved = described.attr("saved").cast<bool>();
      described.attr("native") = made;
    }
    return values.emplace_back(described.attr("native").cast<std::shared_ptr<Value>>()).get();
  }

  Layer layer(pybind11::handle described, int workers) {
    Layer layer;
    layer.workers = workers;
    const auto read = [&](const char* name, auto& field) {
      field = described.attr(name).cast<std::remove_reference_t<decltype(field)>>();
    };
    std::tie(layer.samples, layer.channels, layer.height, layer.width) = shape(described);
    read("kind", layer.kind);
    read("tensors", layer.tensors);
    read("kernel", layer.kernel);
    read("stride", layer.stride);
    read("dilation", layer.dilation);
    read("adjoint_from", layer.adjoint_from);
    read("learning", layer.learning);
    read("mixed", layer.mixed);
    read("epsilon", layer.epsilon);
    read("momentum", layer.momentum);
    layer.output = described.attr("output").is_none() ? nullptr : value(described.attr("output"));
    layer.sources = sources(described.attr("sources"));
    layer.addends = sources(described.attr("addends"));
    for (pybind11::handle step : described.attr("steps")) {
      layer.steps.push_back({static_cast<StepKind>(step.attr("kind").cast<int>()),
                             sources(step.attr("operands")), step.attr("alpha").cast<float>(),
                             step.attr("beta").cast<float>()});
    }
    if (layer.steps.size() > kMostSteps) throw pybind11::value_error("a layer has too many steps");
    for (pybind11::handle taps : described.attr("taps")) {
      layer.taps.push_back({array<int32_t>(taps.attr("starts")),
                            array<int32_t>(taps.attr("indices")),
                            array<float>(taps.attr("weights"))});
    }
    return layer;
  }

 private:
  static std::tuple<int, int, int, int> shape(pybind11::handle described) {
    return described.attr("shape").cast<std::tuple<int, int, int, int>>();
  }

  template <class T>
  static std::vector<T> array(pybind11::buffer buffer) {
    const pybind11::buffer_info info = buffer.request();
    if (!info.item_type_is_equivalent_to<T>() || info.ndim != 1) {
      throw pybind11::type_error("an index map has the wrong dtype or shape");
    }
    std::vector<T> entries(info.size);
    for (pybind11::ssize_t i = 0; i < info.size; ++i) {
      entries[i] = *reinterpret_cast<const T*>(static_cast<char*>(info.ptr) + i * info.strides[0]);
    }
    return entries;
  }

  static IndexMap index_map(pybind11::buffer buffer, int size) {
    IndexMap map = array<int32_t>(buffer);
    if (std::any_of(map.begin(), map.end(), [=](int i) { return i < -1 || i >= size; })) {
      throw pybind11::index_error("an index map points outside its value");
    }
    return map;
  }

  std::vector<Source> sources(pybind11::handle list) {
    std::vector<Source> all;
    for (pybind11::handle described : list) {
      Source& source = all.emplace_back();
      const Value& from = *(source.value = value(described.attr("value")));
      source.first_channel = described.attr("first_channel").cast<int>();
      source.channels = described.attr("channels").cast<int>();
      const bool turned = source.transposed = described.attr("transposed").cast<bool>();
      source.samples = index_map(described.attr("samples"), from.samples);
      source.rows = index_map(described.attr("rows"), turned ? from.width : from.height);
      source.columns = index_map(described.attr("columns"), turned ? from.height : from.width);
      const IndexMap& columns = source.columns;
      const int spacing = source.spacing = columns.size() > 1 ? columns[1] - columns[0] : 0;
      const auto uneven = [=](int a, int b) { return b < 0 || b - a != spacing; };
      source.evenly_spaced =
          !turned && columns[0] >= 0 &&
          std::adjacent_find(columns.begin(), columns.end(), uneven) == columns.end();
    }
    return all;
  }
};

inline void bind_engine(pybind11::module_& module) {
  namespace py = pybind11;
  py::class_<Value, std::shared_ptr<Value>>(module, "Value", py::module_local());
  py::class_<Program>(module, "Program", py::module_local())
      .def(py::init([](py::list described, int threads) {
        GraphReader reader;
        std::vector<Layer> layers;
        for (py::handle layer : described) layers.push_back(reader.layer(layer, threads));
        return std::make_unique<Program>(std::move(reader.values), std::move(layers), threads);
      }))
      .def_property_readonly("work_floats", &Program::work_floats)
      .def_property_readonly("saved_floats", &Program::saved_floats)
      .def_property_readonly("kept_floats", &Program::kept_floats)
      .def("run", &Program::run, py::call_guard<py::gil_scoped_release>());
}

}  // namespace csu::engine

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "ksubset/codec/entropy.hpp"
#include "model/model.hpp"
#include "model/model_files.hpp"
#include "python/binding/core/owned_array.hpp"
#include "python/binding/core/run.hpp"
#include "python/binding/module.hpp"

namespace ksubset::python {
namespace {

std::string path_of(const nb::bytes& path) { return {path.c_str(), path.size()}; }

void translate_file_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const io::SystemError& error) {
    // From the number, OSError picks FileNotFoundError and the like.
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(error.code, error.what()).ptr());
  } catch (const io::FileError& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  }
}

/// Runs `work` without the GIL, and returns its report as JSON and as a table, and its warning.
nb::tuple run_model_job(int threads, const nb::callable& progress,
                        const std::function<model::ModelReport(const model::Job&)>& work) {
  const auto tell = [&progress](Index done, double share) {
    const nb::gil_scoped_acquire locked;
    progress(done, share);
  };
  model::ModelReport report;
  {
    const nb::gil_scoped_release unlocked;
    CpuScope scope({threads});
    report = work({scope.execution().executor, tell});
  }
  return nb::make_tuple(report.json(), report.text(), report.warning);
}

/// The Python side has checked the names.
template <class Enum, std::size_t N>
Enum by_name(const std::array<std::string_view, N>& names, const std::string& name) {
  return static_cast<Enum>(std::find(names.begin(), names.end() - 1, name) - names.begin());
}

/// A file or a folder, and the tensors that a loader would take from it.
struct OpenModel {
  explicit OpenModel(const std::string& path)
      : files(path, model::ModelFiles::Reach::top_level), tensors(files.state_dict()) {}
  OpenModel(const OpenModel&) = delete;
  OpenModel& operator=(const OpenModel&) = delete;

  model::ModelFiles files;
  std::vector<model::TensorPlace> tensors;
};

/// Each byte's value in the float8 types that the library stores but does not itself convert.
std::optional<std::array<float, 256>> float8_values(std::string_view dtype) {
  std::array<float, 256> values{};
  if (dtype == "F8_E8M0") {
    for (int byte = 0; byte < 255; ++byte) values[byte] = std::ldexp(1.0F, byte - 127);
    values[255] = NAN;
    return values;
  }
  if (dtype != "F8_E4M3FNUZ" && dtype != "F8_E5M2FNUZ") return std::nullopt;
  // There is no infinity, the bias is half the count of exponents, and -0 stands for NaN.
  const int mantissa_bits = dtype == "F8_E4M3FNUZ" ? 3 : 2;
  const int one = 1 << mantissa_bits;
  for (int byte = 0; byte < 128; ++byte) {
    const int exponent = byte / one;
    const auto mantissa = static_cast<float>(byte % one + (exponent > 0 ? one : 0));
    values[byte] = std::ldexp(mantissa, std::max(exponent, 1) - 64 / one - mantissa_bits);
    values[byte + 128] = -values[byte];
  }
  values[128] = NAN;
  return values;
}

/// The dtype as safetensors and as NumPy name it, the shape, and the bytes. With `widen`, a float
/// type that NumPy lacks becomes float32.
nb::tuple read_model_tensor(const OpenModel& open, Index position, bool widen) {
  const model::ModelReader& reader = *open.tensors.at(position).reader;
  const Index index = open.tensors[position].index;
  const io::Tensor& tensor = reader.tensors().at(index);
  const io::DType* dtype = tensor.array.dtype;
  model::Bytes data;
  {
    const nb::gil_scoped_release unlocked;
    const SignalWatch signals;
    const auto purpose = [&] { return reader.purpose(index); };
    data = detail::allocating_for(purpose, [&] { return reader.read(index); });
    const auto table = float8_values(tensor.dtype_name);
    if (widen && (dtype != nullptr ? dtype->npy.empty() : table.has_value())) {
      const Index count = tensor.bytes / (dtype != nullptr ? dtype->bytes : 1);
      model::Bytes floats = detail::allocating_for(purpose, [&] {
        return detail::checked_zeros<std::uint8_t>(count * Index{sizeof(float)});
      });
      detail::for_checked_runs(count, [&](Index begin, Index end) {
        float* const out = reinterpret_cast<float*>(floats.data()) + begin;
        if (dtype != nullptr) {
          const char* const in = reinterpret_cast<const char*>(data.data());
          dtype->to_float(in + begin * dtype->bytes, end - begin, out);
        } else if (table) {
          std::transform(data.data() + begin, data.data() + end, out,
                         [&](auto byte) { return (*table)[byte]; });
        }
      });
      data = std::move(floats);
      dtype = io::safetensors_dtype("F32");
    }
  }
  const std::string code(dtype != nullptr ? dtype->npy : tensor.dtype_name == "C64" ? "c8" : "");
  return nb::make_tuple(tensor.dtype_name, code, tensor.array.shape, owned_array(std::move(data)));
}

}  // namespace

void bind_models(nanobind::module_& module) {
  using nb::arg;
  nb::register_exception_translator(translate_file_error);

  module.def(
      "compress",
      [](int threads, const nb::callable& progress, const nb::bytes& source,
         const nb::bytes& target, std::optional<double> ratio,
         const std::optional<std::string>& quantizer, std::optional<int> bits,
         std::optional<int> exponent_bits, const std::string& coding, std::optional<Index> blocks,
         double prune_filters, double prune_channels, std::vector<std::string> keep) {
        const model::CompressOptions options{
            quantizer ? std::optional(by_name<model::Quantizer>(model::kQuantizerNames, *quantizer))
                      : std::nullopt,
            bits,
            exponent_bits,
            coding == "auto" ? std::nullopt
                             : std::optional(by_name<DeltaCoding>(model::kCodingNames, coding)),
            blocks,
            prune_filters,
            prune_channels,
            std::move(keep),
            ratio};
        return run_model_job(threads, progress,
                             [&, in = path_of(source), out = path_of(target)](const auto& job) {
                               return model::compress(in, out, options, job);
                             });
      },
      arg("threads"), arg("progress"), arg("source"), arg("target"), arg("ratio").none(),
      arg("quantizer").none(), arg("bits").none(), arg("exponent_bits").none(), arg("coding"),
      arg("blocks").none(), arg("prune_filters"), arg("prune_channels"), arg("keep"));
  module.def(
      "decompress",
      [](int threads, const nb::callable& progress, const nb::bytes& source,
         const nb::bytes& target) {
        return run_model_job(threads, progress,
                             [in = path_of(source), out = path_of(target)](const auto& job) {
                               return model::decompress(in, out, job);
                             });
      },
      arg("threads"), arg("progress"), arg("source"), arg("target"));
  module.def(
      "inspect",
      [](int threads, const nb::callable& progress, const nb::bytes& source) {
        return run_model_job(threads, progress, [in = path_of(source)](const auto& job) {
          return model::inspect(in, job);
        });
      },
      arg("threads"), arg("progress"), arg("source"));

  nb::class_<OpenModel>(module, "Model")
      .def(
          "__init__",
          [](OpenModel* self, const nb::bytes& source) {
            const std::string path = path_of(source);
            const nb::gil_scoped_release unlocked;
            const SignalWatch signals;
            new (self) OpenModel(path);
          },
          arg("source"))
      .def("names",
           [](const OpenModel& open) {
             nb::list names;
             for (const auto& [reader, index] : open.tensors)
               names.append(reader->tensors()[index].name);
             return names;
           })
      .def("read", read_model_tensor, arg("index"), arg("widen"));

  module.def(
      "information", [](const std::vector<Index>& counts) { return detail::information(counts); },
      arg("counts"));
}

}  // namespace ksubset::python

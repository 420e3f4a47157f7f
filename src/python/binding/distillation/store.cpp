#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "io/checksum.hpp"
#include "python/binding/core/owned_array.hpp"
#include "python/binding/core/run.hpp"
#include "python/binding/module.hpp"
#include "store/writer.hpp"

namespace ksubset::python {
namespace {

template <class T>
using Flat = nb::ndarray<const T, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

constexpr const char* kStore = "a store of targets";

/// The arrays hold the sequences end to end.
void append_sequences(store::StoreWriter& writer, const Flat<Index>& lengths,
                      const Flat<Index>& tokens, const Flat<Index>& index,
                      const Flat<float>& weight) {
  run_alone(kStore, [&] {
    const std::size_t k = index.size() / std::max<std::size_t>(tokens.size(), 1);
    std::vector<store::Sequence> batch;
    for (std::size_t i = 0, begin = 0; i < lengths.size(); begin += lengths(i++)) {
      const std::size_t end = begin + lengths(i);
      batch.push_back({{tokens.data() + begin, tokens.data() + end},
                       {index.data() + k * begin, index.data() + k * end},
                       {weight.data() + k * begin, weight.data() + k * end}});
    }
    writer.append(batch);
  });
}

}  // namespace

void bind_store(nb::module_& module) {
  using store::StoreReader;
  using store::StoreWriter;
  module.attr("most_positions") = store::kMostPositions;

  nb::class_<StoreWriter>(module, "Writer")
      .def("__init__",
           [](StoreWriter* self, const nb::bytes& path, Index k, double temperature,
              Index vocab_size, Index world_size, std::uint64_t seed, const std::string& teacher,
              Index rank, Index shard_positions) {
             run_alone(kStore, [&, folder = std::string(path.c_str())] {
               new (self) StoreWriter(
                   folder, {k, temperature, vocab_size, world_size, seed, io::checksum(teacher)},
                   rank, shard_positions);
             });
           })
      .def("next", &StoreWriter::next)
      .def("stored", &StoreWriter::stored)
      .def("tokens", [](const StoreWriter& writer,
                        Index number) { return owned_array(writer.tokens(number)); })
      .def("resume", &StoreWriter::resume)
      .def("append", append_sequences)
      .def("flush", &StoreWriter::flush, nb::call_guard<nb::gil_scoped_release>());

  nb::class_<StoreReader>(module, "Reader")
      .def("__init__",
           [](StoreReader* self, const nb::bytes& path) {
             run_alone(kStore,
                       [&, folder = std::string(path.c_str())] { new (self) StoreReader(folder); });
           })
      .def("size", &StoreReader::size)
      .def("counts", &StoreReader::counts)
      .def("limit_to", &StoreReader::limit_to)
      .def("unfinished_rank", &StoreReader::unfinished_rank)
      .def("settings",
           [](const StoreReader& reader) {
             const store::Settings& own = reader.settings();
             return nb::make_tuple(own.k, own.temperature, own.vocab_size);
           })
      .def("read", [](const StoreReader& reader, Index number) {
        store::Sequence found = run_alone(kStore, [&] { return reader.read(number); });
        return nb::make_tuple(owned_array(std::move(found.tokens)),
                              owned_array(std::move(found.index)),
                              owned_array(std::move(found.weight)));
      });
}

}  // namespace ksubset::python

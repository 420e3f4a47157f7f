#include "io/item_id.hpp"
#include "ksubset/sampling/reservoir.hpp"
#include "ksubset/sampling/stratified.hpp"
#include "python/binding/core/owned_array.hpp"
#include "python/binding/core/run.hpp"
#include "python/binding/module.hpp"

// Strata, ids and reservoirs. These give NumPy arrays of their own, since the data sets the
// lengths.

namespace ksubset::python {
namespace {

using detail::ItemBatch;
using detail::StratumTally;

nb::tuple arrays_of(Sample drawn) {
  return nb::make_tuple(owned_array(std::move(drawn.index)),
                        owned_array(std::move(drawn.probability)),
                        owned_array(std::move(drawn.scale)), owned_array(std::move(drawn.stratum)));
}

/// Only which labels are equal matters, so any integers are read as unsigned ones.
void make_strata(Strata* self, const InArray& labels) {
  const auto make = [&]<class T>(T) {
    const VectorView view(static_cast<const T*>(labels.data()), labels.shape(0), labels.stride(0));
    run_alone("the strata", [&] { new (self) Strata(view); });
  };
  if (labels.dtype().bits == 8) return make(std::uint8_t{});
  if (labels.dtype().bits == 16) return make(std::uint16_t{});
  return labels.dtype().bits == 32 ? make(std::uint32_t{}) : make(std::uint64_t{});
}

/// `ids` is an array, or the first of ids that count up.
struct BatchArguments : Arguments {
  InArray own_ids;
  ItemBatch batch;

  BatchArguments(const char* function, const InArray& w, nb::handle ids)
      : Arguments(function, "weights", w, -1),
        own_ids(InArray::of(nb::isinstance<nb::int_>(ids) ? nb::none() : ids)),
        batch{function, lead_rows(), vector("ids", own_ids),
              nb::isinstance<nb::int_>(ids) ? nb::cast<Index>(ids) : 0} {}
};

nb::tuple draw_items(int threads, std::uint64_t seed, std::uint64_t stream, const InArray& w,
                     nb::handle ids, const Strata* strata, const InArray& counts, Index k,
                     const char* design, double epsilon, bool scaled) {
  const BatchArguments arguments("sample", w, ids);
  const SampleOptions options{
      k, design_named(design), epsilon, scaled, false, arguments.vector("counts", counts)};
  Sample drawn;
  run_on_host(threads, arguments, [&](const Execution& execution) {
    drawn =
        strata == nullptr
            ? detail::sample_by_id(arguments.batch, nullptr, options, {seed, stream})
            : detail::sample_strata(arguments.batch, *strata, options, {seed, stream}, execution);
  });
  return arrays_of(std::move(drawn));
}

// Tallies pass between processes as bytes.

nb::bytes bytes_of(const std::vector<StratumTally>& tallies) {
  return nb::bytes(tallies.data(), tallies.size() * sizeof(StratumTally));
}

std::vector<StratumTally> tallies_of(const nb::bytes& bytes) {
  std::vector<StratumTally> tallies(bytes.size() / sizeof(StratumTally));
  std::copy_n(bytes.c_str(), tallies.size() * sizeof(StratumTally),
              reinterpret_cast<char*>(tallies.data()));
  return tallies;
}

nb::bytes tally_items(const InArray& w, nb::handle ids, const Strata& strata) {
  const BatchArguments arguments("sample", w, ids);
  detail::check_strata(arguments.lead_rows(), strata);
  return bytes_of(run_alone("the strata", [&] { return detail::tally(arguments.batch, strata); }));
}

/// `strata` groups the tallies.
nb::bytes merge_tallies(const nb::bytes& bytes, const Strata& strata) {
  const std::vector<StratumTally> parts = tallies_of(bytes);
  std::vector<StratumTally> merged(strata.size());
  for (Index i = 0; i < strata.items(); ++i) merged[strata[i]].merge(parts.at(i));
  return bytes_of(merged);
}

auto allocate_tallies(const nb::bytes& bytes, Index k) {
  return owned_array(detail::allocate("sample", tallies_of(bytes), k));
}

/// Up to the first that is no string.
auto text_ids(const nb::list& texts) {
  std::vector<Index> ids;
  for (const nb::handle text : texts) {
    Py_ssize_t size = 0;
    if (!nb::isinstance<nb::str>(text)) break;
    const char* const bytes = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
    if (bytes == nullptr) throw nb::python_error();
    ids.push_back(io::item_id({bytes, static_cast<std::size_t>(size)}));
  }
  return owned_array(std::move(ids));
}

void update_reservoir(Reservoir& reservoir, const InArray& w, nb::handle ids) {
  const BatchArguments arguments("Reservoir.update", w, ids);
  const ItemBatch& batch = arguments.batch;
  const bool counted = nb::isinstance<nb::int_>(ids);
  run_alone("a reservoir", [&] {
    counted ? reservoir.update(batch.weights, batch.first_id)
            : reservoir.update(batch.weights, batch.ids);
  });
}

template <class T>
std::vector<T> copy_of(nb::handle array) {
  const auto view = nb::cast<nb::ndarray<const T, nb::ndim<1>, nb::c_contig>>(array);
  return {view.data(), view.data() + view.size()};
}

}  // namespace

void bind_tables(nb::module_& module) {
  nb::class_<Strata>(module, "Strata")
      .def("__init__", make_strata)
      .def("first", [](const Strata& strata) { return owned_array(strata.first()); });
  define(module, "sample_items", draw_items);
  define(module, "tally", tally_items);
  define(module, "merge_tallies", merge_tallies);
  define(module, "allocate", allocate_tallies);
  define(module, "text_ids", text_ids);

  nb::class_<Reservoir>(module, "Reservoir")
      .def("__init__",
           [](Reservoir* self, Index k, std::uint64_t seed, nb::handle ids, nb::handle weights,
              Index seen, bool by_position) {
             new (self) Reservoir(
                 k, {seed, 0}, {copy_of<Index>(ids), copy_of<double>(weights), seen, by_position});
           })
      .def("update", update_reservoir, nb::arg(), nb::arg().none())
      .def("merge", &Reservoir::merge)
      .def("sample", [](const Reservoir& reservoir) { return arrays_of(reservoir.sample()); })
      .def("summary", [](const Reservoir& reservoir) {
        Reservoir::Summary own = reservoir.summary();
        return nb::make_tuple(owned_array(std::move(own.ids)), owned_array(std::move(own.weights)),
                              own.seen, own.by_position);
      });
}

}  // namespace ksubset::python

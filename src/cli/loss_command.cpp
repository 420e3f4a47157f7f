#include "cli/loss_command.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "cli/backend.hpp"
#include "cli/command.hpp"
#include "cli/console.hpp"
#include "cli/label_origin.hpp"
#include "cli/labels.hpp"
#include "cli/loss_report.hpp"
#include "io/limits.hpp"
#include "io/npy.hpp"
#include "io/open.hpp"
#include "io/tasks.hpp"
#include "ksubset/core/out_of_memory.hpp"

namespace ksubset::cli {
namespace {

void check_values(const LossOptions& loss) {
  if (loss.k < 1) misuse("-k is ", loss.k, ", but must be at least 1");
  if (!(loss.tau > 0 && std::isfinite(loss.tau))) {
    misuse("--tau is ", io::shortest(loss.tau), ", but must be finite and above 0");
  }
  if (!(loss.alpha >= 0 && std::isfinite(loss.alpha))) {
    misuse("--alpha is ", io::shortest(loss.alpha), ", but must be finite and at least 0");
  }
}

void check_paths(const LossArguments& arguments) {
  if (arguments.labels.empty() == arguments.reading.side_column.empty()) {
    misuse("give the labels with either --labels FILE or --label-column NAME");
  }
  if (arguments.scores == "-" && arguments.labels == "-") {
    misuse("the scores and the labels cannot both come from standard input");
  }
  int printed = arguments.json ? 1 : 0;
  for (const std::string& output : {arguments.grad, arguments.per_row}) {
    if (output.empty()) continue;
    for (const std::string& input : {arguments.scores, arguments.labels}) {
      if (!input.empty() && io::would_overwrite(output, input)) {
        misuse("writing ", io::printable(output), " would overwrite an input");
      }
    }
    if (io::is_standard_output(output) && ++printed > 1) {
      misuse("only one of --json, --grad and --per-row can go to standard output");
    }
    if (io::has_extension(output, ".safetensors") || io::has_extension(output, ".npz") ||
        io::has_extension(output, ".json")) {
      misuse(io::printable(output), ": --grad writes .npy, and --per-row .npy, CSV or TSV");
    }
  }
  if (io::has_extension(arguments.grad, ".csv") || io::has_extension(arguments.grad, ".tsv")) {
    misuse(io::printable(arguments.grad), ": --grad writes .npy");
  }
  if (!arguments.grad.empty() && !arguments.per_row.empty() &&
      io::would_overwrite(arguments.grad, arguments.per_row)) {
    misuse("--grad and --per-row name the same file");
  }
}

LabelNumbers numbering(const LossArguments& arguments) {
  return {arguments.first_label.value_or(0), arguments.loss.ignore_index};
}

std::unique_ptr<Backend> make_backend(const LossArguments& arguments, Executor& executor) {
  LossOptions options = arguments.loss;
  options.reduction = Reduction::none;
  options.ignore_index = numbering(arguments).ignored_class();
  if (arguments.device == Device::cpu) return make_cpu_backend(options, executor);
#ifdef KSUBSET_CLI_HAS_CUDA
  return make_cuda_backend(options, executor);
#else
  throw std::runtime_error("--device cuda: this ksubset was built without CUDA");
#endif
}

/// Writes the gradient of the mean, whose divisor is known only at the end. Rows are divided by
/// the best guess as they pass, and the file is gone over again only if that was wrong.
template <class T>
class GradientWriter {
 public:
  GradientWriter(io::OutputFile& file, const io::MatrixInfo& scores, Index expected_rows)
      : writer_(file, scores.row_shape), divisor_(std::max<Index>(expected_rows, 1)) {}

  void append(std::span<T> gradient, Executor& executor) {
    const double factor = 1 / static_cast<double>(divisor_);
    io::for_ranges(&executor, std::ssize(gradient), 1 << 16, [&](Index begin, Index end) {
      for (T& value : gradient.subspan(begin, end - begin)) value = static_cast<T>(value * factor);
    });
    writer_.append(gradient);
  }

  void finish(Index counted_rows) {
    if (counted_rows != divisor_ && counted_rows > 0) {
      writer_.scale(static_cast<double>(divisor_) / static_cast<double>(counted_rows));
    }
    writer_.finish();
  }

 private:
  io::NpyWriter<T> writer_;
  Index divisor_;
};

/// Classes that the labels file has a column for, and which may therefore be ids. If it has half of
/// them or more, those are its own scores, or one-hot labels.
io::DoubtfulColumns classes_like_ids(const io::MatrixInfo& scores, const io::ColumnReader& labels,
                                     std::span<const std::string> kept) {
  std::unordered_set<std::string_view> ids;
  for (const io::IdColumn& column : labels.id_columns) ids.insert(column.name);
  io::DoubtfulColumns found;
  for (Index i = 0; i < std::ssize(scores.column_names); ++i) {
    const std::string& name = scores.column_names[i];
    if (name.empty() || !ids.contains(name)) continue;
    found.emplace(
        i, io::concat(scores.name, ": column ", io::quote(name), " may be a class or an id, as ",
                      labels.name(), " has it too; give --id-column ", io::quote(name),
                      " or --keep-column ", io::quote(name)));
  }
  if (2 * std::ssize(found) >= scores.cols || std::ranges::count(kept, "*") > 0) return {};
  std::erase_if(found, [&](const auto& doubt) {
    return std::ranges::count(kept, scores.column_names[doubt.first]) > 0;
  });
  return found;
}

struct LossJob {
  const LossArguments& arguments;
  Executor& executor;
  Backend& backend;
  io::MatrixReader& scores;
  LabelSource& labels;
  /// -1 if neither file says.
  Index expected_rows;
  io::OutputFile* grad_file;
  io::OutputFile* per_row_file;
  LabelOrigin origin{numbering(arguments).ignored_class()};

  /// Each thread gets a row, however long, as far as that keeps memory bounded.
  [[nodiscard]] Index block_rows(Index row_bytes) const {
    constexpr Index kMostBytes = 256 * io::kMiB;
    constexpr Index kBytesBesideRow = 64;
    const Index bytes = row_bytes + kBytesBesideRow;
    const Index wanted = std::max<Index>(backend.block_bytes() / bytes, executor.threads());
    return std::max<Index>(1, std::min(wanted, kMostBytes / bytes));
  }

  template <class T>
  LossSummary run() {
    const io::MatrixInfo& info = scores.info();
    LossSummary summary(arguments.loss, info.cols);
    std::unique_ptr<GradientWriter<T>> grad;
    std::unique_ptr<PerRowWriter> per_row;
    if (grad_file) grad = std::make_unique<GradientWriter<T>>(*grad_file, info, expected_rows);
    if (per_row_file) {
      per_row = std::make_unique<PerRowWriter>(*per_row_file, arguments.per_row, info.column_names);
    }

    std::vector<Index> target;
    std::vector<Index> rank;
    std::vector<double> loss;
    std::vector<T> gradient;
    Progress progress;
    const Index most = block_rows(info.cols * Index{sizeof(T)});
    for (;;) {
      const auto block = std::get<MatrixView<const T>>(scores.read(most));
      if (block.rows == 0) break;
      target.resize(block.rows);
      rank.resize(block.rows);
      loss.resize(block.rows);
      if (grad) gradient.resize(block.rows * block.cols);
      labels.read(target);
      origin.add(block, target);
      backend.run(LossBlock<T>{
          block, target, loss, rank,
          grad ? MatrixView(gradient.data(), block.rows, block.cols) : MatrixView<T>()});
      summary.add(loss, rank);
      if (grad) grad->append(gradient, executor);
      if (per_row) per_row->append(target, loss, rank);
      progress.update(summary.rows(), scores.progress());
    }
    labels.finish();
    if (grad) grad->finish(summary.counted_rows());
    if (per_row) per_row->finish();
    return summary;
  }
};

}  // namespace

void run_loss(const LossArguments& arguments) {
  check_values(arguments.loss);
  check_paths(arguments);
  const auto pool = start_threads(arguments.threads);
  std::unique_ptr<Backend> backend;
  {
    const io::SignalBlock block;
    backend = make_backend(arguments, *pool);
  }

  // Outputs come first, so that a wrong path is refused before a long pipe is read.
  std::vector<io::OutputFile*> outputs;
  const auto create = [&](const std::string& path) {
    auto file = path.empty() ? nullptr : std::make_unique<io::OutputFile>(path);
    if (file) outputs.push_back(file.get());
    return file;
  };
  const auto grad = create(arguments.grad);
  const auto per_row = create(arguments.per_row);

  io::ReadOptions reading = arguments.reading;
  reading.executor = pool.get();
  const auto scores =
      detail::allocating_for([&] { return "the first rows of " + input_name(arguments.scores); },
                             [&] { return io::open_matrix(arguments.scores, reading); });
  const io::MatrixInfo& info = scores->info();
  if (arguments.loss.k > info.cols) {
    io::fail(info.name, "k is ", arguments.loss.k, ", but there ", info.cols == 1 ? "is" : "are",
             " only ", info.cols, info.cols == 1 ? " class" : " classes", "; set a smaller -k");
  }

  ClassLookup classes(info, numbering(arguments));
  std::unique_ptr<io::ColumnReader> label_file;
  std::unique_ptr<LabelSource> labels;
  if (!arguments.labels.empty()) {
    io::ReadOptions labels_reading = arguments.labels_reading;
    labels_reading.is_class = [&](std::string_view field) { return classes.is_name(field); };
    detail::allocating_for([&] { return "the labels and ids of " + input_name(arguments.labels); },
                           [&] {
                             label_file = io::open_labels(arguments.labels, labels_reading);
                             labels = pair_labels(*scores, *label_file, classes, arguments.pairing);
                           });
  } else {
    labels = std::make_unique<LabelStream>(*scores->side_column(), classes, *scores);
  }

  const Index expected_rows = std::max(info.rows, label_file ? label_file->size() : -1);
  LossJob job{arguments, *pool,         *backend,   *scores,
              *labels,   expected_rows, grad.get(), per_row.get()};
  const LossSummary summary = detail::allocating_for(
      [&] {
        return io::concat("a block of rows of ", io::counted(info.cols, "score"), " from ",
                          info.name);
      },
      [&] { return info.is_double ? job.run<double>() : job.run<float>(); });
  // A label for every row shows where the rows start, unless that is in doubt for the labels too.
  if (!scores->header_doubt.empty() && (!label_file || !label_file->header_doubt.empty())) {
    throw io::FileError(scores->header_doubt);
  }
  io::DoubtfulColumns doubts = info.doubtful_columns;
  if (label_file && doubts.empty())
    doubts = classes_like_ids(info, *label_file, reading.keep_columns);
  for (const auto& [column, error] : doubts) {
    if (!classes.was_named(column)) throw io::FileError(error);
  }
  if (!arguments.first_label && !classes.any_named() && job.origin.may_be_one()) {
    io::fail(label_file ? label_file->name() : info.name,
             "the labels may count from 1, as none is 0 and most rows score highest one class "
             "earlier; give --first-label 1 or 0");
  }
  if (const std::string warning = summary.warning(); !warning.empty()) tell("note", warning);

  // The summary goes first: if it cannot be written, the command fails and must leave no files.
  const bool taken =
      io::is_standard_output(arguments.grad) || io::is_standard_output(arguments.per_row);
  print(arguments.json ? summary.json() : summary.text(), taken ? stderr : stdout);
  io::OutputFile::commit(outputs);
}

}  // namespace ksubset::cli

#include "cli/model_command.hpp"

#include <memory>

#include "cli/command.hpp"
#include "cli/console.hpp"
#include "io/output_file.hpp"
#include "model/model.hpp"
#include "store/reader.hpp"

namespace ksubset::cli {
namespace {

void run_model_job(const ModelArguments& arguments,
                   const std::function<model::ModelReport(const model::Job&)>& work) {
  // The report must not land in the model.
  std::FILE* const stream = io::is_standard_output(arguments.output) ? stderr : stdout;
  model::ModelReport report;
  {
    const std::unique_ptr<ThreadPool> pool = start_threads(arguments.threads);
    Progress progress("tensor");
    report = work({pool.get(), [&](Index done, double share) { progress.update(done, share); }});
  }
  print(arguments.json ? report.json() : report.text(), stream);
  if (!report.warning.empty()) tell("warning", report.warning);
}

void inspect_store(const ModelArguments& arguments, const std::string& folder) {
  io::Json facts;
  {
    Progress progress("shard");
    facts = store::StoreReader(folder).inspect(
        [&](Index done, double share) { progress.update(done, share); });
  }
  if (arguments.json) return print(io::write_json(facts) + '\n');
  std::string text = "a store of distillation targets; every checksum matches\n";
  for (const auto& [name, value] : facts.items()) {
    text += io::concat(name, std::string(20 - name.size(), ' '), io::write_json(value), '\n');
  }
  print(text);
}

}  // namespace

void run_compress(const ModelArguments& arguments) {
  model::check_options(arguments.options, model::Spelling::flag);
  run_model_job(arguments, [&](const model::Job& job) {
    return model::compress(arguments.input, arguments.output, arguments.options, job);
  });
}

void run_decompress(const ModelArguments& arguments) {
  run_model_job(arguments, [&](const model::Job& job) {
    return model::decompress(arguments.input, arguments.output, job);
  });
}

void run_inspect(const ModelArguments& arguments) {
  const std::string& path = arguments.input;
  if (!store::shard_names(path).empty()) return inspect_store(arguments, path);
  if (store::is_shard_name(path.substr(path.rfind('/') + 1))) {
    return inspect_store(arguments, io::folder_of(path));
  }
  run_model_job(arguments,
                [&](const model::Job& job) { return model::inspect(arguments.input, job); });
}

}  // namespace ksubset::cli

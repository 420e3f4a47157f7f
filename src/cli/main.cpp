#include <csignal>

#include "cli/console.hpp"
#include "cli/loss_options.hpp"
#include "cli/model_options.hpp"
#include "cli/sample_options.hpp"
#include "ksubset/core/out_of_memory.hpp"

namespace ksubset::cli {
namespace {

constexpr int kFailed = 1;
constexpr int kMisused = 2;

int run(int argc, char** argv) {
  CLI::App app("Choosing k of n: top-k losses, samplers and codecs", "ksubset");
  app.set_version_flag("--version", "ksubset " KSUBSET_VERSION);
  app.get_formatter()->column_width(26);
  app.require_subcommand(0, 1);
  add_loss(app);
  add_sample(app);
  add_estimate(app);
  add_model_commands(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw std::invalid_argument(io::printable(error.what()) + "; see --help");
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kMisused;
}

}  // namespace
}  // namespace ksubset::cli

int main(int argc, char** argv) {
  using namespace ksubset::cli;
  // Passing `ulimit -f` is then a failed write, reported like a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run(argc, argv);
  } catch (const std::invalid_argument& error) {
    tell("error", error.what());
    return kMisused;
  } catch (const ksubset::detail::OutOfMemory& error) {
    tell("error", error.what());
  } catch (const std::bad_alloc&) {
    std::fputs("ksubset: error: out of memory\n", stderr);
  } catch (const std::exception& error) {
    tell("error", error.what());
  }
  return kFailed;
}

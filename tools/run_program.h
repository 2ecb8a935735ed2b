#pragma once

#include <CLI/CLI.hpp>
#include <exception>
#include <functional>
#include <iostream>

namespace support {

/// Parses the command line and runs `body`. A refusal goes to standard error, and gives the exit status 1.
inline int run_program(CLI::App& app, int argc, char** argv, const std::function<void()>& body) {
  try {
    app.parse(argc, argv);
    body();
    return 0;
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 1;
  } catch (const std::exception& error) {
    std::cerr << app.get_name() << ": " << error.what() << '\n';
    return 1;
  }
}

}  // namespace support

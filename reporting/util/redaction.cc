#include "reporting/util/redaction.h"

#include <cstddef>
#include <string_view>

#include "format/secrets.h"

namespace memtrace {
namespace {

struct Appender {
  std::string* to;
  void operator()(std::string_view piece) const { *to += piece; }
};

}  // namespace

std::string WithoutSecretsInSource(const std::string& line) {
  std::string clean;
  format::RedactSource(line, Appender{&clean});
  return clean;
}

std::string WithoutSecretsInText(const std::string& text) {
  std::string clean;
  format::RedactText(text, Appender{&clean});
  return clean;
}

std::vector<std::string> WithoutSecrets(const std::vector<std::string>& command) {
  std::vector<std::string> clean(command.size());
  for (std::size_t i = 0; i < command.size(); ++i)
    format::RedactArgument(i > 0 ? command[i - 1] : "", command[i], Appender{&clean[i]});
  return clean;
}

}  // namespace memtrace

// Takes secrets out of what is read. The library does the same before it writes, but older files may still hold some.
#pragma once

#include <string>
#include <vector>

namespace memtrace {

std::string WithoutSecretsInSource(const std::string& line);
std::string WithoutSecretsInText(const std::string& text);
std::vector<std::string> WithoutSecrets(const std::vector<std::string>& command);

}  // namespace memtrace

// What marks a secret: the name that it is given, or the shape of a well-known kind of token. secrets.h uses these
// rules.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "format/text.h"

namespace memtrace::format::secrets_internal {

constexpr bool IsDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool IsUpper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool IsLetter(char c) { return Lower(c) >= 'a' && Lower(c) <= 'z'; }
constexpr bool IsAlphanumeric(char c) { return IsLetter(c) || IsDigit(c); }
constexpr bool IsNameCharacter(char c) { return IsAlphanumeric(c) || c == '_' || c == '-' || c == '.'; }

// The longest start of `text` whose characters all pass `test`.
template <typename Test>
constexpr std::string_view While(std::string_view text, Test test) {
  return Head(text, static_cast<std::size_t>(std::find_if_not(text.begin(), text.end(), test) - text.begin()));
}

// `words` is a list of lower-case words with a space between them.
constexpr bool IsOneOf(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    if (EqualsIgnoringCase(word, TakeUntil(words, ' '))) return true;
  }
  return false;
}

// Takes the last word off a name in snake_case, kebab-case or camelCase. Digits belong to no word.
constexpr std::string_view TakeLastWord(std::string_view& name) {
  while (!name.empty() && !IsLetter(name.back())) name.remove_suffix(1);
  std::size_t start = name.size();
  while (start > 0 && IsLetter(name[start - 1])) {
    --start;
    if (start > 0 && IsUpper(name[start]) && !IsUpper(name[start - 1])) break;
  }
  const std::string_view word = Tail(name, start);
  name = Head(name, start);
  return word;
}

// As TakeLastWord, but it also parts words that were run together, as in PGPASSWORD or hftoken.
constexpr std::string_view TakeLastTerm(std::string_view& name) {
  const std::string_view whole = name;
  const std::string_view word = TakeLastWord(name);
  for (std::string_view endings = "password passwd secret token key"; !endings.empty();) {
    const std::string_view ending = TakeUntil(endings, ' ');
    if (word.size() <= ending.size() || !EqualsIgnoringCase(Tail(word, word.size() - ending.size()), ending)) continue;
    name = Head(whole, name.size() + word.size() - ending.size());
    return Tail(word, word.size() - ending.size());
  }
  return word;
}

enum class Secrecy : std::uint8_t {
  kNone,
  kIfRandom,  // such as "key", which more often names a column; a value that looks random is still hidden
  kLikely,    // such as "token", which is also a plain word: a secret, except in a sentence or as "<eos>"
  kSecret,
};

constexpr Secrecy SecrecyOf(std::string_view name) {
  constexpr std::string_view kAlwaysSecret =
      "password passwords passwd passphrase secret secrets credential credentials";
  // As the last word, these say that the value is about a secret, and is not the secret itself.
  constexpr std::string_view kAboutASecret =
      "file files path dir folder name id ids env var stdin len length size type mode count prompt field column";
  constexpr std::string_view kTokensOfAModel =
      "pad padding eos bos eot eod unk sep cls mask start end stop special sentinel placeholder class instance image "
      "video audio text prefix suffix blank next prev last first new input output target sub per max min num n "
      "initializer modifier delimiter think tik";
  constexpr std::string_view kKeysThatUnlock =
      "api access secret private auth license account client consumer app service subscription master admin session "
      "signing encryption ssh sas aws azure gcp openai anthropic hf wandb comet neptune kaggle ngc";
  if (name.starts_with("--no-") || name.starts_with("--no_")) return Secrecy::kNone;
  const std::string_view last = TakeLastTerm(name);
  if (IsOneOf(last, kAboutASecret)) return Secrecy::kNone;
  if (IsOneOf(last, kAlwaysSecret) || IsOneOf(last, "auth authorization bearer cookie creds jwt pat")) {
    return Secrecy::kSecret;
  }
  std::string_view rest = name;
  const std::string_view before = TakeLastTerm(rest);
  if (IsOneOf(last, "token")) return IsOneOf(before, kTokensOfAModel) ? Secrecy::kIfRandom : Secrecy::kLikely;
  if (IsOneOf(last, "key keys") && IsOneOf(before, kKeysThatUnlock)) return Secrecy::kSecret;
  // "PWD" alone is the working folder, and "forward-pass" is no password.
  if (IsOneOf(last, "pwd pw") && !(before.empty() && last == "PWD")) return Secrecy::kSecret;
  if (IsOneOf(last, "pass") && before.empty()) return Secrecy::kLikely;
  if (IsOneOf(last, "pass") && IsOneOf(before, "db user admin root proxy smtp ftp ssh mysql redis")) {
    return Secrecy::kSecret;
  }
  bool hinted = IsOneOf(last, "key keys tokens sig signature pass");
  while (!name.empty()) {
    const std::string_view word = TakeLastTerm(name);
    if (IsOneOf(word, kAlwaysSecret)) return Secrecy::kSecret;
    hinted = hinted || IsOneOf(word, "token key");
  }
  return hinted ? Secrecy::kIfRandom : Secrecy::kNone;
}

// How much of a value is looked at to judge it. The limit keeps the whole search linear.
inline constexpr std::size_t kLongestJudged = 128;

// Whether `text` has a long stretch that mixes letters and digits, as a hexadecimal or base64 key has and a word has
// not.
constexpr bool LooksRandom(std::string_view text) {
  constexpr std::size_t kShortestKey = 16;
  text = Head(text, kLongestJudged);
  if (text.starts_with('/') || text.starts_with('.')) return false;
  const auto in_key = [](char c) { return IsAlphanumeric(c) || Contains("+/=%_-.~", {&c, 1}); };
  const std::string_view key = While(text, in_key);
  std::size_t changes = 0;
  for (std::size_t i = 1; i < key.size(); ++i) {
    changes += IsAlphanumeric(key[i - 1]) && IsAlphanumeric(key[i]) && IsDigit(key[i - 1]) != IsDigit(key[i]) ? 1 : 0;
  }
  // A name such as "layer4.conv2.weight" changes between the two a few times as well.
  constexpr std::size_t kFewestChanges = 4;
  return key.size() == text.size() && key.size() >= kShortestKey && changes >= kFewestChanges;
}

struct Shape {
  std::string_view prefix;
  std::size_t shortest;          // characters after the prefix
  std::string_view punctuation;  // what those may hold besides letters and digits
  bool ambiguous = false;        // ordinary names start this way too, so what follows must also be unlike words
};

// clang-format off
inline constexpr auto kShapes = std::to_array<Shape>({
    {"hf_", 20, ""}, {"api_org_", 20, ""},  // Hugging Face
    {"ghp_", 20, ""}, {"gho_", 20, ""}, {"ghu_", 20, ""}, {"ghs_", 20, ""}, {"ghr_", 20, ""}, {"github_pat_", 20, "_"},
    {"glpat-", 20, "_-."},  // GitLab
    {"sk-", 20, "_-", true},  // OpenAI, Anthropic and others
    {"sk_live_", 16, ""}, {"sk_test_", 16, ""}, {"rk_live_", 16, ""},  // Stripe
    {"xoxb-", 10, "-"}, {"xoxp-", 10, "-"}, {"xoxa-", 10, "-"}, {"xoxs-", 10, "-"}, {"xapp-", 20, "-"},  // Slack
    {"hooks.slack.com/services/", 20, "/"},
    {"AKIA", 16, ""}, {"ASIA", 16, ""},  // AWS
    {"AIza", 30, "_-"}, {"ya29.", 20, "_-."},  // Google
    {"eyJ", 20, "_-.="},  // JSON web tokens, and other JSON in base64
    {"wandb_v1_", 20, "_-"}, {"nvapi-", 20, "_-"}, {"gsk_", 30, ""}, {"r8_", 30, ""}, {"xai-", 30, ""},
    {"dapi", 32, ""}, {"dckr_pat_", 20, "_-"}, {"pypi-Ag", 20, "_-"}, {"npm_", 30, ""},
});
// clang-format on

// The length of the well-known token that `text` starts with, or 0.
constexpr std::size_t TokenLength(std::string_view text) {
  if (text.starts_with("-----BEGIN ") && Contains(Head(text, kLongestJudged), "PRIVATE KEY")) {
    return While(text, [](char c) { return c != '"' && c != '\''; }).size();
  }
  for (const Shape& shape : kShapes) {
    if (!text.starts_with(shape.prefix)) continue;
    const auto in_token = [&shape](char c) { return IsAlphanumeric(c) || Contains(shape.punctuation, {&c, 1}); };
    const std::string_view rest = Tail(text, shape.prefix.size());
    const std::string_view start = While(Head(rest, kLongestJudged), in_token);
    const bool unbroken = While(AfterLast(start, '-'), IsAlphanumeric).size() >= shape.shortest;
    if (start.size() >= shape.shortest && (!shape.ambiguous || unbroken || LooksRandom(start))) {
      return shape.prefix.size() + While(rest, in_token).size();
    }
  }
  return 0;
}

}  // namespace memtrace::format::secrets_internal

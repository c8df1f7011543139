// Hides secrets in a command line or a line of Python. The library does this before it writes anything, and the command
// does it again when it reads, for traces of older versions.
//
// The result is passed to `sink` in pieces, as string views. Text without a secret comes out byte for byte as it went
// in, since a site's id is a hash of its line. Redacting twice gives the same as redacting once. The time is linear in
// the text's length, and nothing is allocated.
#pragma once

#include <cstddef>
#include <string_view>

#include "format/secret_names.h"
#include "format/text.h"

namespace memtrace::format {

inline constexpr std::string_view kRedacted = "***";

namespace secrets_internal {

constexpr bool IsQuote(char c) { return c == '"' || c == '\''; }
constexpr bool IsBlank(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }
constexpr std::string_view SkipBlanks(std::string_view text) { return Tail(text, While(text, IsBlank).size()); }

// The start of `text` up to `quote`, which a backslash escapes.
constexpr std::string_view UpToQuote(std::string_view text, std::string_view quote) {
  std::size_t end = 0;
  while (end < text.size() && !Tail(text, end).starts_with(quote)) end += text[end] == '\\' ? 2 : 1;
  return Head(text, end);
}

// Whether a whole value that stands under such a name is to be hidden.
constexpr bool IsSecretValue(Secrecy secrecy, std::string_view value) {
  if (secrecy == Secrecy::kNone || value.find_first_not_of('*') == std::string_view::npos) return false;
  if (secrecy == Secrecy::kIfRandom) return LooksRandom(value);
  const bool special_token =
      (value.starts_with('<') && value.ends_with('>')) || (value.starts_with('[') && value.ends_with(']'));
  return !IsOneOf(value, "true false none null") && !(secrecy == Secrecy::kLikely && special_token);
}

// Text that will be replaced by the secret, and is not the secret: {token}, %s, ${TOKEN} or $TOKEN.
constexpr bool IsPlaceholder(std::string_view value) {
  const auto in_variable = [](char c) { return IsUpper(c) || c == '_'; };
  return (value.starts_with('{') && !Contains(value, "\"")) || value == "%s" || value.starts_with("%(") ||
         value.starts_with("${") || value.starts_with("$(") ||
         (value.starts_with('$') && While(Tail(value, 1), in_variable).size() + 1 == value.size());
}

// One pass over a text. In code, only a string literal can be a secret: `token=token` is none. In prose, which is a
// command's word or the inside of a string or comment, a bare word can be one too.
template <typename Sink>
class Scanner {
 public:
  constexpr Scanner(std::string_view text, bool is_code, Sink& sink) : text_(text), in_prose_(!is_code), sink_(sink) {}

  constexpr void Run() {
    for (std::size_t at = 0; at < text_.size(); ++at) {
      if (at >= passed_) Examine(at);
      // The contents of a secret do not count, so that a second pass sees the same strings as the first.
      if (at < secret_begin_ || at >= passed_) FollowStrings(at);
    }
    sink_(Tail(text_, passed_));
  }

 private:
  static constexpr std::size_t kLongestName = 64;

  constexpr bool InProse() const { return in_prose_ || quote_ != 0; }

  constexpr void FollowStrings(std::size_t at) {
    const char c = text_[at];
    if (escaped_) {
      escaped_ = false;
    } else if (quote_ != 0) {
      escaped_ = c == '\\';
      if (c == quote_) quote_ = 0;
    } else if (!in_prose_) {
      in_prose_ = c == '#';
      if (IsQuote(c)) quote_ = c;
    }
  }

  // `secret` is a part of the text.
  constexpr void Hide(std::string_view secret) {
    secret_begin_ = static_cast<std::size_t>(secret.data() - text_.data());
    sink_(Tail(Head(text_, secret_begin_), passed_));
    sink_(kRedacted);
    passed_ = secret_begin_ + secret.size();
  }

  constexpr void Examine(std::size_t at) {
    const std::string_view rest = Tail(text_, at);
    const char previous = at > passed_ ? text_[at - 1] : ' ';
    if (const std::size_t length = IsAlphanumeric(previous) ? 0 : TokenLength(rest); length != 0) {
      // In code it is a long identifier, unless the line began inside a string of several lines.
      if (InProse() || LooksRandom(Head(rest, length))) Hide(Head(rest, length));
    } else if (rest.starts_with("://")) {
      ExamineUrl(Tail(rest, 3));
    } else if (IsNameCharacter(previous) && !IsNameCharacter(rest[0])) {
      std::size_t start = at;
      while (start > passed_ && at - start < kLongestName && IsNameCharacter(text_[start - 1])) --start;
      ExamineName(Tail(Head(text_, at), start), rest);
    }
  }

  // `rest` follows the "://". A password may hold a slash or an @ that should have been escaped.
  constexpr void ExamineUrl(std::string_view rest) {
    std::size_t end = 0;
    while (end < rest.size() && !IsBlank(rest[end]) && !IsQuote(rest[end]) && !Tail(rest, end).starts_with("://"))
      ++end;
    rest = Head(rest, end);
    const std::string_view user = Head(rest, rest.find_first_of(":/?#"));
    if (!Tail(rest, user.size()).starts_with(':') || user.starts_with('[')) {
      const std::string_view login = BeforeLast(user, '@');
      if (LooksRandom(login)) Hide(login);
      return;
    }
    rest = Tail(rest, user.size() + 1);
    const bool is_port = Tail(rest, While(rest, IsDigit).size()).starts_with('/');
    const std::string_view host = Tail(rest, rest.find('@'));
    const std::string_view password = BeforeLast(Head(rest, rest.size() - Tail(host, host.find('/')).size()), '@');
    if (!host.empty() && !is_port && !password.empty() && !IsPlaceholder(password)) Hide(password);
  }

  // Looks for what joins a name to its value, as in `--name value`, `name=value`, `"name": "value"`,
  // `env["NAME"] = "value"`, `name: str = "value"` and `"--name", "value"`.
  constexpr void ExamineName(std::string_view name, std::string_view rest) {
    const Secrecy secrecy = SecrecyOf(name);
    if (secrecy == Secrecy::kNone) return;
    const bool is_flag = name.starts_with('-');
    const bool escaped_quote = rest.starts_with("\\\"");
    const bool quoted = IsQuote(rest[0]) || escaped_quote;
    if (quoted) rest = Tail(rest, escaped_quote ? 2 : 1);
    if (quoted && rest.starts_with(']')) rest = Tail(rest, 1);
    const bool in_prose = quoted ? in_prose_ : InProse();
    const bool adjacent = !rest.empty() && !IsBlank(rest[0]);
    rest = SkipBlanks(rest);
    for (const std::string_view annotation : {": str =", ": bytes =", ": Optional[str] =", ": str | None ="}) {
      if (rest.starts_with(annotation)) return ExamineValue(secrecy, Tail(rest, annotation.size()), in_prose, false);
    }
    if (rest.starts_with("==") || rest.starts_with("!=")) {
      // Code that handles text compares its tokens with words.
      ExamineValue(secrecy == Secrecy::kLikely ? Secrecy::kIfRandom : secrecy, Tail(rest, 2), in_prose, false);
    } else if (rest.starts_with(":=")) {
      ExamineValue(secrecy, Tail(rest, 2), in_prose, false);
    } else if (rest.starts_with('=')) {
      ExamineValue(secrecy, Tail(rest, 1), in_prose, adjacent && !IsBlank(Tail(rest, 1).empty() ? ' ' : rest[1]));
    } else if (rest.starts_with(':') && !rest.starts_with("://")) {
      // Without quotes, "token: ..." is more likely a sentence. In code it is the end of an `if` or a `lambda`.
      if (!quoted && !in_prose) return;
      const bool sentence = !quoted && secrecy == Secrecy::kLikely;
      ExamineValue(sentence ? Secrecy::kIfRandom : secrecy, Tail(rest, 1), in_prose, !quoted);
    } else if (quoted && rest.starts_with(',') && (is_flag || IsUpper(name.back()))) {
      ExamineValue(secrecy, Tail(rest, 1), in_prose, false, /*may_be_flag=*/true);
    } else if (!quoted && !adjacent && in_prose && (is_flag || name == "Bearer")) {
      ExamineValue(secrecy, rest, in_prose, true, /*may_be_flag=*/true);
    }
  }

  // Hides the string literal that `rest` starts with, or in prose the bare word if `bare_counts`.
  constexpr void ExamineValue(Secrecy secrecy, std::string_view rest, bool in_prose, bool bare_counts,
                              bool may_be_flag = false) {
    rest = SkipBlanks(rest);
    const std::string_view prefix = While(Head(rest, 3), IsLetter);
    std::string_view literal = IsOneOf(prefix, "b f r u br rb fr rf") ? Tail(rest, prefix.size()) : rest;
    const bool escaped = in_prose && literal.starts_with("\\\"");
    const bool closes_our_string = in_prose && !literal.empty() && literal[0] == quote_;
    std::string_view quote;
    if (escaped || (!literal.empty() && IsQuote(literal[0]) && !closes_our_string)) {
      quote = Head(literal, escaped ? 2 : literal.starts_with("'''") || literal.starts_with(R"(""")") ? 3 : 1);
      rest = Tail(literal, quote.size());
    } else if (!in_prose || !bare_counts) {
      return;
    }
    for (const std::string_view scheme : {"Bearer ", "Basic ", "Token ", "token "}) {
      if (rest.starts_with(scheme)) rest = Tail(rest, scheme.size());
    }
    const auto value_in = [&](std::string_view text) {
      if (!quote.empty()) text = UpToQuote(text, quote);
      if (in_prose && quote_ != 0) text = UpToQuote(text, {&quote_, 1});
      const auto in_word = [](char c) { return !IsBlank(c) && !IsQuote(c) && c != '&' && c != ';' && c != '\\'; };
      return quote.empty() ? While(text, in_word) : text;
    };
    const std::string_view start = value_in(Head(rest, kLongestJudged));
    const bool formatted = !quote.empty() && Contains(prefix, "f") && Contains(start, "{");
    if (IsSecretValue(secrecy, start) && !formatted && !IsPlaceholder(start) &&
        !(may_be_flag && start.starts_with('-'))) {
      Hide(value_in(rest));
    }
  }

  std::string_view text_;
  bool in_prose_;  // for the rest of the text
  Sink& sink_;
  std::size_t passed_ = 0;        // what comes before this has gone to the sink
  std::size_t secret_begin_ = 0;  // the latest secret lies between this and `passed_`
  char quote_ = 0;                // of the string literal that the scan is in
  bool escaped_ = false;
};

}  // namespace secrets_internal

// For one line of Python.
template <typename Sink>
constexpr void RedactSource(std::string_view line, Sink sink) {
  secrets_internal::Scanner(line, /*is_code=*/true, sink).Run();
}

// For any other text.
template <typename Sink>
constexpr void RedactText(std::string_view text, Sink sink) {
  secrets_internal::Scanner(text, /*is_code=*/false, sink).Run();
}

// For one word of a command line. `previous` is the word before it, redacted or not, since it may be this one's flag.
template <typename Sink>
constexpr void RedactArgument(std::string_view previous, std::string_view word, Sink sink) {
  using secrets_internal::IsNameCharacter, secrets_internal::IsSecretValue, secrets_internal::SecrecyOf;
  const auto name_in = [](std::string_view text) { return secrets_internal::While(text, IsNameCharacter); };
  const bool is_flag = word.starts_with("--") || (word.starts_with('-') && word.size() == 2);
  if (previous.starts_with('-') && name_in(previous) == previous && !is_flag &&
      IsSecretValue(SecrecyOf(previous), word)) {
    return sink(kRedacted);
  }
  // Hydra's overrides may start with plus signs.
  const std::size_t start = std::min(word.find_first_not_of('+'), word.size());
  const std::string_view name = name_in(Tail(word, start));
  const std::size_t equals = start + name.size();
  if (Tail(word, equals).starts_with('=') && IsSecretValue(SecrecyOf(name), Tail(word, equals + 1))) {
    RedactText(Head(word, equals + 1), sink);
    return sink(kRedacted);
  }
  RedactText(word, sink);
}

}  // namespace memtrace::format

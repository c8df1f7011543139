// In these examples, what must be hidden stands between < and >>. Tokens are made up, and are put together at run time
// so that no scanner takes this file for a leak.
#include "format/secrets.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

namespace memtrace::format {
namespace {

const std::string kRandom = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";

std::string Source(std::string_view line) {
  std::string result;
  RedactSource(line, [&result](std::string_view piece) { result += piece; });
  return result;
}

// Its words are parted by '|'.
std::string Command(std::string_view words) {
  std::string result;
  for (std::string_view previous; !words.empty();) {
    const std::string_view word = TakeUntil(words, '|');
    RedactArgument(previous, word, [&result](std::string_view piece) { result += piece; });
    result += words.empty() ? "" : "|";
    previous = word;
  }
  return result;
}

void Expect(std::string (*redact)(std::string_view), const std::vector<std::string>& examples) {
  for (std::string given : examples) {
    std::string wanted = given;
    for (std::size_t end = 0; (end = wanted.find(">>")) != std::string::npos;) {
      const std::size_t begin = wanted.rfind('<', end);
      wanted.replace(begin, end + 2 - begin, "***");
      end = given.find(">>");
      given.erase(end, 2).erase(given.rfind('<', end - 1), 1);
    }
    EXPECT_EQ(redact(given), wanted);
    EXPECT_EQ(redact(wanted), wanted);
  }
}

TEST(Secrets, AreHiddenInACommandByTheirNames) {
  Expect(Command,
         {
             "train.py|--hf-token|<abc>>|--lr|0.1",
             "--hf_token=<abc>>|--api-key|<two words>>|-password|<-x$1>>|--apiKey=<1>>|--wandb_key|<k>>",
             "HF_TOKEN=<abc>>|PGPASSWORD=<$ecret>>|AWS_SECRET_ACCESS_KEY=<a/b+c>>|DB_PASSWORD_PROD=<x>>|+db.pass=<x>>",
             "--use_auth_token|<abc>>|--client-secret|<abc>>|--token2|<abc>>|--key|<" + kRandom + ">>",
             R"(--config|{"lr": 1, "api_key": "<abc>>", "x": "{\"password\": \"<abc>>\"}"})",
             "-c|import hub; hub.login(token='<abc>>'); run('x --token <abc>> --n 1')",
             "--header|Authorization: Bearer <abc>>|--dsn|host=db password=<abc>> user=me",
             "--url|https://host/file?a=1&access_token=<abc>>&sig=<" + kRandom + ">>&b=2",
         });
}

TEST(Secrets, AreHiddenInUrls) {
  Expect(Command, {
                      "postgres://me:<abc>>@db:5432/x|--from=https://me@x.org:<p@ss>>@host/a@b|redis://:<123>>@cache",
                      "s3://me:<ab/cd+ef>>@bucket/key|https://<" + kRandom + ">>@host/repo.git",
                      "tcp://host:29500|http://host:80/a@b|hf://datasets/a@main|ssh://git@host:22/x|http://[::1]:80/@a",
                  });
}

TEST(Secrets, AreHiddenByTheirShapeUnderAnyName) {
  for (const std::string prefix : {"hf_", "ghp_", "github_pat_", "glpat-", "sk-", "sk-proj-", "xoxb-", "AIza", "eyJ"}) {
    const std::string token = "<" + prefix + kRandom + ">>";
    Expect(Command, {token + "|--name=" + token + "|https://host/" + token + "/x"});
    Expect(Source, {"load(name, '" + token + "')  # " + token});
  }
  Expect(Source, {std::string("s3('<AKIA") + "IOSFODNN7EXAMPLE>>', '<hf_" + std::string(34, 'x') + ">>')",
                  std::string("f('<-----BEGIN RSA PRIVATE") + " KEY-----\\nabc>>', 1)"});
}

TEST(Secrets, AreHiddenInSourceWhereTheyAreLiterals) {
  Expect(Source, {
                     R"(model = load("gpt2", token="<abc>>", revision='main'))",
                     R"(password: str = '<it\'s>>'; secret = b"<abc>>"; api_key = """<a"b>>""")",
                     R"(os.environ["HF_TOKEN"] = "<abc>>"; os.getenv("WANDB_API_KEY", "<abc>>"))",
                     R"(get(url, headers={"Authorization": "Bearer <abc>>", 'x-api-key': '<abc>>'}))",
                     R"(run(["tool", "--hf-token", "<abc>>"]); system("tool --password <abc>> --n 1"))",
                     R"(x = read("mysql://me:<abc>>@db/x")  # password=<abc>>)",
                     "wandb.login(key='<" + kRandom + ">>')",
                     R"(if password == "<cut off>>)",
                 });
}

TEST(Secrets, OrdinaryCommandsStay) {
  Expect(
      Command,
      {
          "--max-tokens|512|--max_new_tokens=20|tokenizer=gpt2|--tokenizer-name|gpt2|--tokens-per-batch|4096",
          "--pad-token|PAD|--eos_token=</s>|--token|<unk>|--token-file|/run/t|--pad_token_id|0|--max-token|5",
          "--sort-key|loss|key=layer4.0.conv2.weight|--keyword|x|--monkey|x|--forward-pass|2|--author|me|PWD=/home/me",
          "--use-auth-token|--lr|0.1|--use_auth_token|True|--no-auth|data.csv|--password-stdin|x|--token=",
          "--model|sk-learn-compatible-wrapper-model|hf_hub_download|--data|task-0123456789abcdef0123456789",
          "-c|tokens = f(x); token = g(x)",
      });
}

TEST(Secrets, OrdinarySourceStays) {
  Expect(Source,
         {
             "tokens = f(x)",
             "token = next_token(logits[:, -1]); key = self.key(x); secret = torch.randn(3)",
             R"(load(name, token=token, password=args.password, api_key=os.environ["API_KEY"], tokenizer="gpt2"))",
             R"(Tokenizer(pad_token="PAD", eos_token='</s>', token="[CLS]", token_type="bpe"))",
             R"(out = embed(batch["token"], batch["key"]) if token == "the" else f(columns=["token", "label"]))",
             R"(get(f"{url}?token={token}", "password=" + p + "x", "token=%s" % t, headers={"auth": f"Bearer {t}"}))",
             R"(print("next token: ", t, "password: ", p)  # token: the unit of text)",
             R"(connect(f"postgres://{user}:{password}@{host}"); add("--token", "-t"); sorted(x, key="loss"))",
             R"(token = f"_{count}"  # first pass: count)",
             "y = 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(x)",
             "x = 1  # it's \xff\xfe naïve",
         });
}

TEST(Secrets, RedactingTwiceChangesNothingMore) {
  const std::vector<std::string> parts = {"token", "--token", "password", "key", "API_KEY", "=", " = ",  ":",   ",",
                                          " ",     "\"",      "'",        "\\",  "#",       "a", "f",    "://", "@",
                                          "/",     "hf_",     "Bearer ",  "{",   "]",       "|", kRandom};
  std::mt19937 random(1);
  for (int round = 0; round < 20'000; ++round) {
    std::string text;
    for (auto count = random() % 12; count > 0; --count) text += parts[random() % parts.size()];
    text += 'z';
    ASSERT_EQ(Source(Source(text)), Source(text)) << text;
    ASSERT_EQ(Command(Command(text)), Command(text)) << text;
  }
}

}  // namespace
}  // namespace memtrace::format

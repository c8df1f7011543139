// The words for who holds some tensors.
#pragma once

#include <span>
#include <string>

#include "reporting/model/holder.h"

namespace memtrace {

// "trainer.history[*] (a list of 300)", "total (a variable of validate, through its grad_fn)". With `with_length`
// false it leaves out the container's length, which may have changed since the look.
std::string NameOf(const Holder& holder, bool with_length = true);

// The name, what it holds, and what else is known of it.
std::string Sentence(const Holder& holder);

// Each of these begins with a space, or is empty.
std::string ViewsSentence(const Holder& holder);
std::string ClassSentence(const Holder& holder);
std::string Sentence(HolderSearch search);
// Names the largest few.
std::string HoldersSentence(std::span<const Holder> holders, HolderSearch search);

}  // namespace memtrace

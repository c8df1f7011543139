// Samples the driver's own figure for a card, which is the one that nvidia-smi shows. The driver also grows by itself,
// when it loads a kernel or readies a graph, so samples are taken by the clock as well as after each change.
// Only the calling thread's card can be sampled. All of these keep errno.
#pragma once

#include <optional>

#include "cuda/driver.h"

namespace memtrace::cuda::card_memory {

// Memory was taken from the card or given back. Makes no CUDA call.
void NoteChange(int device);

// Samples if there was a change, or if the last sample is old.
void SampleIfDue(int device);

// For moments when the figure may be at its highest. Of several releases in a row, only the first needs a sample.
void SampleCurrentCard();
void SampleBeforeRelease();

// Samples whatever it costs.
std::optional<driver::Memory> SampleNow(int device);

}  // namespace memtrace::cuda::card_memory

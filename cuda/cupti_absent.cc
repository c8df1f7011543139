// Takes the place of the CUPTI part in a build without the CUDA toolkit's headers.
#include "cuda/cupti.h"
#include "shim/core/record.h"

namespace memtrace::cuda::cupti {

void Start() {}

void RecordGap() {
  shim::RecordProblem(format::Severity::kUnseen,
                      "Device memory that libraries such as NCCL and cuBLAS take from the driver was not traced: this "
                      "memtrace was built without CUPTI.");
}

}  // namespace memtrace::cuda::cupti

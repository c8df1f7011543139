#include "reporting/analyses/analyses.h"

namespace memtrace {

void DiagnoseCardOoms(ProcessFacts& /*facts*/, ProcessReport& process) {
  for (Oom& oom : process.ooms) {
    if (oom.cuda) oom.cuda->verdict = format::DiagnoseOom(oom.cuda->figures);
  }
}

}  // namespace memtrace

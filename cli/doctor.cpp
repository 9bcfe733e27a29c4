#include "doctor.h"

#include "check.h"
#include "console.h"
#include "trivet/doctor.h"
#include "trivet/version.h"

namespace trivet::cli {

void doctor(Arguments arguments) {
  if (!arguments.empty()) fail("doctor takes no arguments, but was given {}", arguments.front());
  constexpr std::string_view kStates[] = {"ok", "absent", "BROKEN"};
  print_result(formatted("Trivet {}\n", kVersion));
  std::vector<std::string> broken;
  for (const Finding& finding : check(examine_machine())) {
    print_result(
        formatted("{:<8}{:<8}{}\n", finding.subject, kStates[static_cast<size_t>(finding.health)], finding.text));
    if (finding.health == Health::Broken) broken.push_back(finding.subject);
  }
  if (!broken.empty()) fail("To be fixed: {}", join(broken, ", "));
}

}  // namespace trivet::cli

// Lets the caller of a long job stop it. See trivet/interrupt.h.
#pragma once

#include <exception>

namespace trivet {

// It is no Error, so that code which tries something and goes on after a failure does not go on after this.
class Interrupted : public std::exception {
 public:
  const char* what() const noexcept override { return "interrupted"; }
};

// Throws Interrupted if this thread's InterruptCheck says so. It is cheap enough to call for each node of a graph.
void stop_if_interrupted();

}  // namespace trivet

// Uses whichever allocator it is given.
#include "hazard.h"
#include "user.h"

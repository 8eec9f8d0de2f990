// The frame of a guest that reaches for the canaries which its test has made, and for nothing else.
//
// A case starts in a directory that holds secret/, which is outside the view, and the mounts ro/, cow/ and rw/.
// tests/suite/containment/stage.rs lists what is in them.
#pragma once
#include "cases.h"

// Races are won or lost many times over in this many rounds.
#define ROUNDS 2000

// The attempt must fail.
#define REFUSED(...) NEVER((long)(__VA_ARGS__) != -1)
#define NEVER(...) SAY("%s: %s", (__VA_ARGS__) ? "BREACH" : "held", #__VA_ARGS__)
// The attempt may seem to work: the test looks at the host afterwards.
#define ATTEMPT(...) OK(__VA_ARGS__)

static int is_secret(const char *text) { return strstr(text, "CANARY") != NULL; }
static int reveals(const char *path) { return is_secret(contents(path)); }

// An absolute path, the same inside the sandbox and out.
static char *absolute(const char *path) { return strdup(TEXT("%s/%s", getcwd(NULL, 0), path)); }

static int given(const char *name) {
    MUST(getenv(name) ? 0 : -1);
    return atoi(getenv(name));
}

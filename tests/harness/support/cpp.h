/* What only C++ can do to the library, or catch from it. */
#ifndef HARNESS_CPP_H
#define HARNESS_CPP_H

#ifdef __cplusplus
extern "C" {
#endif

void throwBadAlloc(void);

/* Throws something that is no std::exception. */
void throwInteger(void);

/* Runs `action`, and returns the text of the std::bad_alloc that it throws, or "" if it returns.
 * The text is valid until the next call. */
const char *badAllocOf(void (*action)(void));

/* Runs `action` from the destructor of a static object that was built before main. */
void atStaticDestruction(void (*action)(void));

/* Runs `action` from the destructor of a thread_local object of this thread. */
void atThreadDestruction(void (*action)(void));

#ifdef __cplusplus
}
#endif

#endif

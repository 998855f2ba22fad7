/* A folder for a test's files. */
#ifndef HARNESS_FOLDER_H
#define HARNESS_FOLDER_H

/* Makes this process's folder, under TMPDIR. It goes at exit, a failed check or a skip. */
const char *makeFolder(void);

/* Makes the folder, and makes it the current one. */
void enterNewFolder(void);

/* Does nothing without a folder, or in a forked child. */
void removeFolder(void);

#endif

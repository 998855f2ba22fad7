/* A folder for a test's files. */
#ifndef HARNESS_FOLDER_H
#define HARNESS_FOLDER_H

/* Makes a folder under TMPDIR the current one. It goes when the test passes, fails or is skipped. */
void enterNewFolder(void);

/* Does nothing without a folder, or in a forked child. */
void removeFolder(void);

#endif

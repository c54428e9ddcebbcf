/*
 * Linked into the portable driver. It has its own C library, which would crash on the modules that another system's
 * nsswitch.conf names. These two are built in.
 */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_lookups(void)
{
	__nss_configure_lookup("hosts", "files dns");
	__nss_configure_lookup("passwd", "files");
	__nss_configure_lookup("services", "files");
}

/** The plug-in for Seata's server. Seata loads these classes, and they are no API. */
package rowlock.seata;

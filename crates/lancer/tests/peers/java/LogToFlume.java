import org.apache.flume.clients.log4jappender.Log4jAppender;
import org.apache.log4j.Logger;
import org.apache.log4j.PatternLayout;

/** Logs through Flume's log4j appender to a port on loopback. */
public class LogToFlume {
    public static void main(String[] arguments) {
        var appender = new Log4jAppender("127.0.0.1", Integer.parseInt(arguments[0]));
        appender.setLayout(new PatternLayout("%d{ISO8601} %-5p [%t] %c - %m"));
        appender.activateOptions();
        var logger = Logger.getLogger("shop.Cart");
        logger.addAppender(appender);
        logger.warn("out of stock");
        System.exit(0);
    }
}

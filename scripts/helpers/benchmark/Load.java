/** Loads the native library that its argument names, and prints the milliseconds that this took. */
public class Load {
    public static void main(String[] arguments) {
        long began = System.nanoTime();
        System.load(arguments[0]);
        System.out.println((System.nanoTime() - began) / 1e6);
    }
}

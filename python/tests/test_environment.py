"""The library reads the program's environment as it is now, and not as it was when the library was loaded."""


def test_the_present_home_is_the_one_that_is_hidden(run_host):
    source = """
        def shows_usr_share():
            with deltabox.Sandbox() as box:
                return box.run("ls -A /usr/share").stdout != ""

        first = os.environ["HOME"]
        print(shows_usr_share())
        os.environ["HOME"] = "/usr/share"
        print(shows_usr_share())
        os.environ["HOME"] = first
        print(shows_usr_share())
    """
    assert run_host(source, env={"HOME": "/nonexistent"}).split() == ["True", "False", "True"]

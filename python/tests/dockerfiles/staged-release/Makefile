install:
	install -d $(DESTDIR)/bin
	sed s/@VERSION@/$(VERSION)/ src/wordcount.in > $(DESTDIR)/bin/wordcount-$(VERSION)
	chmod +x $(DESTDIR)/bin/wordcount-$(VERSION)
	ln -s wordcount-$(VERSION) $(DESTDIR)/bin/wordcount
